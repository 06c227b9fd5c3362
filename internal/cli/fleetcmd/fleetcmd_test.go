package fleetcmd

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"berth/internal/cli/cmdutil"
	"berth/internal/fleet"
	"berth/internal/pod"
)

func TestIntOrPercent(t *testing.T) {
	const nodeCount = 25
	for text, expected := range map[string]int{"3": 3, "10%": 2, "1%": 1, "100%": nodeCount} {
		var value intOrPercent
		if err := value.Set(text); err != nil || value.resolveCount(nodeCount) != expected || value.String() != text {
			t.Errorf("%s: expected %d nodes, got %d from %s, error %v", text, expected, value.resolveCount(nodeCount), &value, err)
		}
	}
	for _, text := range []string{"", "0", "-1", "0%", "101%", "1.5", "%"} {
		if err := new(intOrPercent).Set(text); err == nil {
			t.Errorf("%q: expected an error", text)
		}
	}
}

func TestResolvePodKey(t *testing.T) {
	for _, test := range []struct {
		name       pod.Name
		keyFlag    string
		usesConsul bool
		// expected is empty for an error.
		expected string
	}{
		{"web", "", false, "berth-pod-web"},
		{"web", "berth-pod-db", false, ""},
		{pod.KonletPodName, "", false, pod.KeyContainerDeclaration},
		{pod.KonletPodName, pod.KeyKonletDeclaration, false, pod.KeyKonletDeclaration},
		{pod.KonletPodName, "", true, "berth-pod-container"},
		{pod.KonletPodName, pod.KeyKonletDeclaration, true, ""},
	} {
		if got, err := resolvePodKey(test.name, test.keyFlag, test.usesConsul); got != test.expected || (err != nil) != (got == "") {
			t.Errorf("%+v: got %q, error %v", test, got, err)
		}
	}
}

func TestCollectNodeFailures_ExitCode(t *testing.T) {
	timeout := fleet.Failure{Node: "a", Pod: "web", Reason: "no result", TimedOut: true}
	rollback := fleet.Failure{Node: "b", Pod: "web", Reason: "RolledBack"}
	for _, test := range []struct {
		result         fleet.Result
		expectedCode   int
		expectedStderr string
	}{
		{fleet.Result{}, 0, ""},
		{
			fleet.Result{Failures: []fleet.Failure{timeout}, UndoFailures: []fleet.Failure{rollback}},
			cmdutil.ExitTimeout, "berth: heading\n  a: pod web: no result\n  b: undo: pod web: RolledBack\n",
		},
		{
			fleet.Result{Failures: []fleet.Failure{timeout, rollback}},
			cmdutil.ExitFailure, "berth: heading\n  a: pod web: no result\n  b: pod web: RolledBack\n",
		},
	} {
		var stderr strings.Builder
		cmd := &cobra.Command{}
		cmd.SetErr(&stderr)
		exitCode := cmdutil.ReportError(t.Context(), cmd, collectNodeFailures("heading", test.result))
		if exitCode != test.expectedCode || stderr.String() != test.expectedStderr {
			t.Errorf("expected exit code %d and %q, got %d and %q", test.expectedCode, test.expectedStderr, exitCode, &stderr)
		}
	}
}
