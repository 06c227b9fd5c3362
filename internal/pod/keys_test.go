package pod_test

import (
	"slices"
	"testing"

	"berth/internal/pod"
)

func TestClassifyKey(t *testing.T) {
	for key, expected := range map[string]struct {
		kind             pod.KeyKind
		podName          pod.Name
		appliesInProject bool
	}{
		"berth-pod-web":               {pod.KeyKindPod, "web", true},
		"berth-pod-":                  {pod.KeyKindPod, "", true},
		"berth-container-declaration": {pod.KeyKindDeclaration, "container", true},
		"gce-container-declaration":   {pod.KeyKindDeclaration, "container", false},
		"berth-restart-web":           {pod.KeyKindRestart, "web", false},
		"berth-block-project-pods":    {pod.KeyKindSetting, "", true},
		"berth-package":               {pod.KeyKindSetting, "", true},
		"berth-package-url":           {},
		"ssh-keys":                    {},
	} {
		actual := pod.ClassifyKey(key)
		appliesInProject := actual.AppliesIn(pod.SourceProject)
		if actual.Kind != expected.kind || actual.PodName != expected.podName || appliesInProject != expected.appliesInProject {
			t.Errorf("%s: expected %+v, got %+v", key, expected, actual)
		}
	}
}

func TestListManifestKeys_Precedence(t *testing.T) {
	for name, expected := range map[pod.Name][]string{
		"web":       {"berth-pod-web"},
		"container": {"berth-pod-container", "berth-container-declaration", "gce-container-declaration"},
	} {
		if actual := pod.ListManifestKeys(name); !slices.Equal(actual, expected) {
			t.Errorf("%s: expected %q, got %q", name, expected, actual)
		}
	}
}
