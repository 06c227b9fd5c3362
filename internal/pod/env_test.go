package pod_test

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"berth/internal/pod"
)

func expandArg(arg string) string {
	container := pod.Container{ExpandVariables: true, Args: []string{arg}, Env: []pod.EnvVar{
		{Name: "A", Value: "1"}, {Name: "EMPTY"}, {Name: "REF", Value: "$(A)", NoExpand: true},
	}}
	return container.Resolve(nil, nil).Args[0]
}

func TestResolve_ExpansionRules(t *testing.T) {
	for arg, expected := range map[string]string{
		"$(A)-$(A)": "1-1", "$(EMPTY)": "", "$(B)": "$(B)", "$(REF)": "$(A)", "$$(A)": "$(A)", "$$$(A)": "$1", "$$$$": "$$",
		"$A ${A}": "$A ${A}", "$": "$", "$(": "$(", "$()": "$()", "$(A": "$(A", "$(A$$": "$(A$", "$($(A))": "$($(A))",
		"$(B$$)": "$(B$$)", "$(A))": "1)", "$é$(A)": "$é1", "$($($$": "$($($",
	} {
		if got := expandArg(arg); got != expected {
			t.Errorf("%q expands to %q, expected %q", arg, got, expected)
		}
	}
}

func TestResolve_EscapedDollarsAreLiteral(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	pieces := []string{"$", "(", ")", "A", "$(A)", "é"}
	for range 2000 {
		var text strings.Builder
		for range random.IntN(10) {
			text.WriteString(pieces[random.IntN(len(pieces))])
		}
		if got := expandArg(strings.ReplaceAll(text.String(), "$", "$$")); got != text.String() {
			t.Fatalf("got %q, expected %q", got, text.String())
		}
	}
}

func TestResolve(t *testing.T) {
	secrets := func(ref pod.SecretRef) map[string]string {
		switch ref.Name {
		case "all":
			return map[string]string{"USER": "u", "HOST": "h", "X=Y": "z"}
		case "one":
			return map[string]string{ref.Key: "$(IP)$$"}
		}
		return nil
	}
	container := pod.Container{
		ExpandVariables: true,
		Command:         []string{"$(LATE)"},
		Args:            []string{"$(DB_USER):$(PASSWORD)"},
		Env: []pod.EnvVar{
			{Name: "DB_", Secret: &pod.SecretRef{Name: "all"}},
			{Name: "IP", FieldRef: pod.FieldPodIP},
			{Name: "NODE", FieldRef: pod.FieldNodeName},
			{Name: "PASSWORD", Secret: &pod.SecretRef{Name: "one", Key: "k"}},
			{Name: "DB_USER", Secret: &pod.SecretRef{Name: "missing", Key: "k", Optional: true}},
			{Name: "DB_HOST", Value: "$(DB_HOST).$(IP).$(LATE)"},
			{Name: "LATE", Value: "late"},
		},
		Mounts: []pod.Mount{{SubPath: "$(LATE)", ExpandSubPath: true}, {SubPath: "$(LATE)"}},
	}
	expected := pod.ResolvedContainer{
		Command: []string{"late"},
		Args:    []string{"u:$(IP)$$"},
		Env:     []string{"DB_HOST=h.10.0.0.2.$(LATE)", "DB_USER=u", "IP=10.0.0.2", "PASSWORD=$(IP)$$", "LATE=late"},
		Mounts:  []pod.Mount{{SubPath: "late"}, {SubPath: "$(LATE)"}},
	}
	if diff := cmp.Diff(expected, container.Resolve(pod.DownwardAPIValues{pod.FieldPodIP: "10.0.0.2"}, secrets)); diff != "" {
		t.Error(diff)
	}
	if container.Args[0] != "$(DB_USER):$(PASSWORD)" || container.Mounts[0].SubPath != "$(LATE)" {
		t.Errorf("Resolve modified the container, so a secret could be stored: %+v", container)
	}

	container.ExpandVariables = false
	if got := container.Resolve(nil, nil); got.Command[0] != "$(LATE)" || got.Env[0] != "DB_HOST=$(DB_HOST).$(IP).$(LATE)" {
		t.Errorf("expanded without ExpandVariables: %+v", got)
	}
}

func TestResolve_ExpansionLimit(t *testing.T) {
	container := pod.Container{ExpandVariables: true, Env: []pod.EnvVar{{Name: "A", Value: "x"}}}
	for range 100 {
		container.Env = append(container.Env, pod.EnvVar{Name: "A", Value: "$(A)$(A)"})
	}
	if got := container.Resolve(nil, nil); !got.ExpansionLimitExceeded || len(got.Env[0]) > 2*pod.MaxExpansionBytes {
		t.Errorf("ExpansionLimitExceeded is %v with %d bytes", got.ExpansionLimitExceeded, len(got.Env[0]))
	}
}
