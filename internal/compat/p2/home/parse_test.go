package home

import (
	"slices"
	"strings"
	"testing"
)

func TestApplyEnvDirs_EnvdirRules(t *testing.T) {
	actual := applyEnvDirs([]string{"BASE=a=b", "UNSET=x"},
		envVars{"UNSET": "", "OVERRIDDEN": "pod", "EMPTY": "\n"},
		envVars{"OVERRIDDEN": "launchable", "LINES": "one\x00two \t\r\nthree"})
	expected := []string{"BASE=a=b", "EMPTY=", "LINES=one\ntwo", "OVERRIDDEN=launchable"}
	if !slices.Equal(actual, expected) {
		t.Errorf("expected %q, got %q", expected, actual)
	}
}

func TestParseBindMounts_InvalidInput(t *testing.T) {
	for text, expected := range map[string]string{
		"a: {type: bind, source: /a, target: /b}": "case-sensitive",
		"a: {Type: bind, Source: a, Target: /b}":  "absolute paths",
		"a: {Type: bind, Source: /a, Target: b}":  "absolute paths",
	} {
		if _, err := parseBindMounts([]byte(text)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got %v, expected an error that contains %q", text, err, expected)
		}
	}
}

func TestDeriveProcessNames_SanitizedCollision(t *testing.T) {
	names := deriveProcessNames([]string{"bin/a b", "bin/a_b", "bin/c"})
	if names[0] != "bin__a_b" || !strings.HasPrefix(names[1], "bin__a_b-") || names[2] != "c" {
		t.Errorf("expected bin__a_b, bin__a_b-HASH and c, got %q", names)
	}
}
