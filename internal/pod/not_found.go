package pod

import (
	"errors"
	"fmt"
)

// ErrNotFound indicates that the agent has no pod with the requested name.
var ErrNotFound = errors.New("no such pod")

// NewNotFoundError returns an error that wraps the sentinel above and includes name.
// If name is a metadata key, the message also gives the name of that key's pod.
func NewNotFoundError(name Name) error {
	if declaredName, isKey := NameFromKey(string(name)); isKey {
		return fmt.Errorf("pod %s: %w; that key's pod is called %s", name, ErrNotFound, declaredName)
	}
	return fmt.Errorf("pod %s: %w", name, ErrNotFound)
}
