package intent_test

import (
	"strings"
	"testing"

	"berth/internal/intent"
	"berth/internal/pod"
)

func TestDiagnoseKey(t *testing.T) {
	for _, testCase := range []struct {
		source pod.Source
		key    string
		// expected is a substring of the reason, or "" if there must be none.
		expected string
	}{
		{pod.SourceInstance, "berth-package", ""},
		{pod.SourceProject, "berth-package", ""},
		{pod.SourceProject, "berth-block-project-pods", ""},
		{pod.SourceProject, "berth-container-declaration", ""},
		{pod.SourceInstance, "berth-restart-web", ""},
		{pod.SourceInstance, "berth-retry-web", ""},
		{pod.SourceInstance, "berth-rollback-web", ""},
		{pod.SourceInstance, "ssh-keys", ""},
		{pod.SourceProject, "berth-retry-web", "only in instance metadata"},
		{pod.SourceProject, "berth-rollback-web", "only in instance metadata"},
		{pod.SourceInstance, "berth-rollback-", "pod name"},
		{pod.SourceProject, "berth-restart-web", "only in instance metadata"},
		{pod.SourceProject, "gce-container-declaration", "only in instance metadata"},
		{pod.SourceInstance, "berth-pod-.web", "pod name"},
		{pod.SourceInstance, "Berth_Package", "not one of Berth's keys"},
	} {
		actual := intent.DiagnoseKey(testCase.source, testCase.key)
		if !strings.Contains(actual, testCase.expected) || (actual == "") != (testCase.expected == "") {
			t.Errorf("%s key %s: expected %q, got %q", testCase.source, testCase.key, testCase.expected, actual)
		}
	}
}
