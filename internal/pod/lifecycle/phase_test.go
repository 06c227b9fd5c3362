package lifecycle

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// listAllowedTransitions calls transition for every pair of states, and returns the allowed pairs as "From --> To".
func listAllowedTransitions[S state[S]](t *testing.T, states ...S) []string {
	var allowed []string
	for _, from := range states {
		for _, to := range states {
			current := from
			err := applyTransition(&current, to)
			switch expectedError := fmt.Sprintf(`invalid state transition "%v" to "%v"`, from, to); {
			case err != nil && (from == to || current != from || err.Error() != expectedError):
				t.Errorf("%v to %v: got state %v and error %q", from, to, current, err)
			case err == nil && current != to:
				t.Errorf("%v to %v: got state %v", from, to, current)
			case err == nil && from != to:
				allowed = append(allowed, fmt.Sprint(from, " --> ", to))
			}
		}
	}
	slices.Sort(allowed)
	return allowed
}

// readDiagramEdges returns the sorted edges of the Mermaid state diagram below heading in the design document.
func readDiagramEdges(t *testing.T, heading string) []string {
	document, err := os.ReadFile("../../../docs/design/state-machine.md")
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(document), "# "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n#")
	return slices.Sorted(slices.Values(regexp.MustCompile(`\w+ --> \w+`).FindAllString(section, -1)))
}

func TestTransition_TablesMatchDiagrams(t *testing.T) {
	for heading, allowed := range map[string][]string{
		"Instance phase": listAllowedTransitions(t,
			PhasePending, PhaseSuspended, PhaseProvisioning, PhaseStarting, PhaseStabilizing, PhaseTakingOver, PhaseProven, PhaseFailed,
			PhaseCompleted),
		"Revision maturity":      listAllowedTransitions(t, MaturityUntested, MaturityWasReady, MaturitySucceeded, MaturityProven),
		"Restart phase":          listAllowedTransitions(t, RestartNone, RestartRequested, RestartInProgress),
		"Reattempt phase":        listAllowedTransitions(t, ReattemptNone, ReattemptObserving, ReattemptScheduled, ReattemptRunning),
		"Rollback request phase": listAllowedTransitions(t, RequestNone, RequestPending, RequestInProgress),
		"Deletion phase":         listAllowedTransitions(t, DeletionNone, DeletionGracePeriod, DeletionTerminating),
	} {
		if diff := cmp.Diff(readDiagramEdges(t, heading), allowed); diff != "" {
			t.Errorf("%s (-diagram +table):\n%s", heading, diff)
		}
	}
}

// A direct assignment would bypass the transition tables. status.go is exempt, because it assigns pod.Status.Phase.
func TestTransition_NoDirectPhaseAssignment(t *testing.T) {
	paths, _ := filepath.Glob("*.go")
	fileSet := token.NewFileSet()
	for _, path := range paths {
		if path == "status.go" || strings.HasSuffix(path, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(fileSet, path, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			if assignment, isAssignment := node.(*ast.AssignStmt); isAssignment && slices.ContainsFunc(assignment.Lhs, isPhaseField) {
				t.Errorf("%v: use transitionTo to change a phase", fileSet.Position(node.Pos()))
			}
		}
	}
}

func isPhaseField(expression ast.Expr) bool {
	selector, isSelector := expression.(*ast.SelectorExpr)
	return isSelector && selector.Sel.Name == "Phase"
}
