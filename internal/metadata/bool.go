package metadata

import (
	"fmt"
	"strings"
)

// ParseBool parses a boolean as Compute Engine does: TRUE, Y, Yes or 1, and FALSE, N, No or 0, case-insensitively.
// It also accepts on and off, and ignores surrounding whitespace.
func ParseBool(s string) (bool, error) {
	switch strings.ToLower(strings.TrimSpace(s)) {
	case "true", "y", "yes", "1", "on":
		return true, nil
	case "false", "n", "no", "0", "off":
		return false, nil
	}
	return false, fmt.Errorf("%.40q is not true or false", s)
}
