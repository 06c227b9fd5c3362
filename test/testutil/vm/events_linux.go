package vm

import (
	"encoding/json"
	"slices"
	"strings"

	"berth/internal/pod"
)

// ListEvents returns the pod's events of the given kinds, oldest first, as `berth events --json` prints them.
func (v *VM) ListEvents(name pod.Name, kinds ...pod.EventKind) []pod.Event {
	v.T.Helper()
	var events []pod.Event
	for line := range strings.Lines(v.RunBerth("events", string(name), "--json")) {
		var event pod.Event
		v.RequireNoError(json.Unmarshal([]byte(line), &event))
		if slices.Contains(kinds, event.Kind) {
			events = append(events, event)
		}
	}
	return events
}

// AssertNoEvents fails the test if the pod has an event of one of the given kinds.
func (v *VM) AssertNoEvents(name pod.Name, kinds ...pod.EventKind) {
	v.T.Helper()
	if events := v.ListEvents(name, kinds...); len(events) > 0 {
		v.T.Errorf("pod %s: expected no event of the kinds %v, got %s", name, kinds, ToJSON(events))
	}
}
