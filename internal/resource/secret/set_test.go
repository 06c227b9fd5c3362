package secret

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"berth/internal/pod"
	"berth/test/testutil/fakesecrets"
)

func TestSet_Redact(t *testing.T) {
	f := newFixture(t)
	f.addSecret(t, "a", "p@ss \"word\"\n")
	f.addSecret(t, "b", `{"one": "abcdef", "two": "defghi", "short": "1", "key": "first line\nsecond line"}`)
	set := f.mustFetch(t, newEnvSpec(pod.SecretRef{Name: "a", Key: "latest"}, pod.SecretRef{Name: "b"}))
	for text, expected := range map[string]string{
		`login p@ss "word" failed`:        "login [secret] failed",
		`exec "p@ss \"word\"": not found`: `exec "[secret]": not found`,
		"GET /?p=p%40ss+%22word%22":       "GET /?p=[secret]",
		"xabcdefghix abcdef":              "x[secret]x [secret]",
		"bad: second line":                "bad: [secret]",
		"exit status 1":                   "exit status 1",
	} {
		if got := set.Redact(text); got != expected {
			t.Errorf("got %q, expected %q", got, expected)
		}
	}
	if got := (*Set)(nil).Redact("text"); got != "text" {
		t.Error(got)
	}
}

func TestSet_FormattingOmitsValues(t *testing.T) {
	f := newFixture(t)
	f.addSecret(t, "db", "hunter2")
	set := f.mustFetch(t, newEnvSpec(pod.SecretRef{Name: "db"}))
	holder := struct {
		Exported *Set
		pointer  *Set
		value    Set
	}{set, set, *set}
	var out bytes.Buffer
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q"} {
		fmt.Fprintf(&out, verb+verb+verb, set, *set, holder)
	}
	slog.New(slog.NewJSONHandler(&out, nil)).Info("", "set", set, "holder", holder)
	if strings.Contains(out.String(), "hunter2") || !strings.Contains(out.String(), "db:1") {
		t.Error(&out)
	}
}

func TestSet_SaveAndLoad(t *testing.T) {
	f := newFixture(t)
	f.addSecret(t, "db", "hunter\xff")
	ref := pod.SecretRef{Name: "db", Key: "latest"}
	set := f.mustFetch(t, newFileSpec(ref))
	f.SetFault(fakesecrets.FaultUnavailable)

	const tmpfsPath = "/run/secrets"
	if _, err := LoadSet(tmpfsPath); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("before saving: %v", err)
	}
	err := set.Save(tmpfsPath)
	loaded, errLoad := LoadSet(tmpfsPath)
	info, errStat := os.Stat(tmpfsPath)
	if err := errors.Join(err, errLoad, errStat, os.Remove(tmpfsPath)); err != nil {
		t.Fatal(err)
	}
	hasValue := loaded.Lookup(ref)["latest"] == "hunter\xff" && loaded.Versions()["db"] == "1"
	if !hasValue || loaded.Redact("hunter\xff") != redactionMarker || info.Mode() != 0o600 {
		t.Errorf("loaded %v from a file with mode %v", loaded, info.Mode())
	}
	const diskPath = "/usr/secrets"
	err = set.Save(diskPath)
	if written := os.Remove(diskPath) == nil; written || !errors.Is(err, ErrNotMemoryBacked) {
		t.Errorf("saving to disk: %v", err)
	}
}

func TestParseFields_RoundTrip(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`)
	for range 500 {
		expected := map[string]string{}
		env := ""
		for i := range 1 + random.IntN(4) {
			name := fmt.Sprint("KEY_", i)
			value := ""
			for range random.IntN(8) {
				value += pick("a", "n", " ", "#", "=", "$", `"`, `\`, "'", "\n", "é")
			}
			expected[name] = value
			env += pick("", "\n", "# x=y\n") + pick("", "  ", "export ") + name + pick("=", " = ")
			env += `"` + quote.Replace(value) + `"` + pick("\n", " # c\n")
		}
		object, _ := json.Marshal(expected) // cannot fail for strings
		for _, data := range []string{env, "\ufeff" + strings.ReplaceAll(env, "\n", "\r\n"), string(object)} {
			if got, err := parseFields(data); err != nil || !cmp.Equal(got, expected) {
				t.Fatalf("%q gave %q, %v", data, got, err)
			}
		}
	}
}

func FuzzFields(f *testing.F) {
	f.Add("export A='hunter' # c\nB=\"\\\"\"")
	f.Add(`{"a": hunter}`)
	f.Fuzz(func(t *testing.T, data string) {
		if fields, err := parseFields(data); err != nil && (fields != nil || strings.Contains(err.Error(), "hunter")) {
			t.Errorf("%q gave %q, %v", data, fields, err)
		}
	})
}
