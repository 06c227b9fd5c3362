package intent_test

import (
	"slices"
	"testing"

	"berth/internal/intent"
)

func TestWatchAttribute_ReportsOnlyFinalValues(t *testing.T) {
	f := newFixture(instance, project)
	var actual []string
	f.WatchAttribute("key", func(value string) { actual = append(actual, value) })
	f.SetSnapshot(instance, nil) // Not reported: the project may have the key.
	f.SetSnapshot(project, intent.Snapshot{"key": "project"})
	f.SetSnapshot(instance, intent.Snapshot{"other": "x"})
	f.SetSnapshot(instance, intent.Snapshot{"key": "instance"})
	f.SetSnapshot(project, nil)
	f.SetSnapshot(instance, nil)
	if expected := []string{"project", "instance", ""}; !slices.Equal(actual, expected) {
		t.Errorf("expected %q, got %q", expected, actual)
	}
}
