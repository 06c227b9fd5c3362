package pod

import (
	"fmt"
	"regexp"
)

// Name identifies a pod. It is safe as a file name and as part of a cgroup name.
type Name string

const maxNameLength = 128

var namePattern = regexp.MustCompile(`^[A-Za-z0-9_-][A-Za-z0-9_.-]*$`)

// ParseName validates text as a pod name.
func ParseName(text string) (Name, error) {
	if len(text) > maxNameLength || !namePattern.MatchString(text) {
		return "", fmt.Errorf("pod name %q: use 1 to %d letters, digits, '-', '_' or '.', with no leading '.'", text, maxNameLength)
	}
	return Name(text), nil
}
