package pod

import (
	"slices"
	"testing"
)

func TestExpandProbe(t *testing.T) {
	container := Container{ExpandVariables: true, Env: []EnvVar{
		{Name: "MODE", Value: "live"},
		{Name: "DERIVED", Value: "$(MODE)"},
		{Name: "ADDRESS", FieldRef: FieldPodIP},
		{Name: "PASSWORD", Secret: &SecretRef{Key: "password"}},
		{Name: "PREFIX", Secret: &SecretRef{}},
	}}
	argv := []string{"$(MODE)", "$$(MODE)", "$(DERIVED)", "$(ADDRESS)", "$(PASSWORD)", "$(PREFIX)", "$(date)"}
	probe := &Probe{Action: Action{Exec: slices.Clone(argv)}}
	expected := []string{"live", "$(MODE)", "$(MODE)", "", "", "$(PREFIX)", "$(date)"}
	if actual := container.ExpandProbe(probe).Action.Exec; !slices.Equal(actual, expected) {
		t.Errorf("expected %q, got %q", expected, actual)
	}
	container.ExpandVariables = false
	if actual := container.ExpandProbe(probe).Action.Exec; !slices.Equal(actual, argv) {
		t.Errorf("without ExpandVariables: expected %q, got %q", argv, actual)
	}
}
