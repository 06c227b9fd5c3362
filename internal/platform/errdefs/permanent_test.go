package errdefs

import (
	"errors"
	"fmt"
	"io/fs"
	"testing"
)

func TestPermanent(t *testing.T) {
	marked := Permanent(fs.ErrInvalid)
	if !errors.Is(marked, fs.ErrInvalid) || marked.Error() != fs.ErrInvalid.Error() {
		t.Errorf("expected the identity and text of %q, got %q", fs.ErrInvalid, marked)
	}
	for _, test := range []struct {
		err      error
		expected bool
	}{
		{Permanent(nil), false},
		{fs.ErrInvalid, false},
		{marked, true},
		{fmt.Errorf("wrapped: %w", marked), true},
		{errors.Join(fs.ErrClosed, marked), true},
	} {
		if actual := IsPermanent(test.err); actual != test.expected {
			t.Errorf("IsPermanent(%v): expected %v, got %v", test.err, test.expected, actual)
		}
	}
}
