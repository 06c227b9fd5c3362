package pod

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestWithReason(t *testing.T) {
	inner := WithReason(fs.ErrPermission, ReasonSecretUnavailable)
	if !errors.Is(inner, fs.ErrPermission) || inner.Error() != fs.ErrPermission.Error() {
		t.Errorf("expected the identity and text of %q, got %q", fs.ErrPermission, inner)
	}
	if err := WithReason(nil, ReasonVolumeFailed); err != nil {
		t.Errorf("expected nil, got %v", err)
	}
	outer := WithReason(fmt.Errorf("mount volume: %w", inner), ReasonVolumeFailed)
	if actual := ReasonOf(fmt.Errorf("pod web: %w", outer)); actual != ReasonSecretUnavailable {
		t.Errorf("expected the innermost reason, got %q", actual)
	}
}

func TestSetRetrying_DefaultReason(t *testing.T) {
	var status Status
	status.SetRetrying(fs.ErrPermission)
	if status.Update != UpdateRetrying || status.Reason != ReasonReconcileFailed || status.Message != fs.ErrPermission.Error() {
		t.Errorf("got %+v", status)
	}
}

func TestReason_EveryCodeIsDocumented(t *testing.T) {
	source, sourceErr := os.ReadFile("reason.go")
	manual, manualErr := os.ReadFile("../../docs/reference/status.md")
	if err := errors.Join(sourceErr, manualErr); err != nil {
		t.Fatal(err)
	}
	for _, match := range regexp.MustCompile(`Reason = "(\w+)"`).FindAllStringSubmatch(string(source), -1) {
		if !strings.Contains(string(manual), "| `"+match[1]+"` |") {
			t.Errorf("reason %s is missing from docs/reference/status.md", match[1])
		}
	}
}
