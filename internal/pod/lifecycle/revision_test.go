package lifecycle

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"berth/internal/pod"
)

func TestBuildInitialContainerStatuses_OrdersAndRedacts(t *testing.T) {
	revision := Revision{Digests: map[string]string{"setup": "sha256:a", "app": "sha256:b"}}
	revision.Spec.Containers = []pod.Container{
		{Name: "setup", Role: pod.RoleInit, Image: "setup:1"},
		{Name: "app", Artifact: &pod.Artifact{URL: "https://example.com/app.tar.gz?signature=secret"}},
	}
	expected := []pod.ContainerStatus{
		{Name: "app", Image: "https://example.com/app.tar.gz", Digest: "sha256:b"},
		{Name: "setup", Image: "setup:1", Digest: "sha256:a"},
	}
	if diff := cmp.Diff(expected, revision.BuildInitialContainerStatuses()); diff != "" {
		t.Errorf("(-expected +actual):\n%s", diff)
	}
}

// Pruning deletes the content of every revision that is not listed.
func TestListRevisions_IncludesInstancesAndFallbacks(t *testing.T) {
	record := Record{
		Current: &Instance{IntentHash: "current"}, Next: &Instance{IntentHash: "next"}, Standby: &Instance{IntentHash: "standby"},
		Fallbacks: []Revision{{IntentHash: "fallback"}},
	}
	var actual []pod.Hash
	for _, revision := range record.ListRevisions() {
		actual = append(actual, revision.IntentHash)
	}
	if expected := []pod.Hash{"current", "next", "standby", "fallback"}; !slices.Equal(actual, expected) {
		t.Errorf("expected %v, got %v", expected, actual)
	}
}
