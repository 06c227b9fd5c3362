package consulkv

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"

	"berth/internal/pod"
)

// The top-level key prefixes.
const (
	IntentRoot  = "intent/"
	RealityRoot = "reality/"
	HealthRoot  = "health/"
)

// IntentPrefix returns the prefix of the intent keys of node. It ends in a slash, so that web1 does not match web10.
func IntentPrefix(node string) string { return IntentRoot + node + "/" }

// RealityPrefix returns the prefix of the reality keys of node.
func RealityPrefix(node string) string { return RealityRoot + node + "/" }

// HealthPrefix returns the prefix of the health keys of the pod name on all nodes.
func HealthPrefix(name pod.Name) string { return HealthRoot + string(name) + "/" }

// IntentKey returns the key of the desired manifest. The key's flags are the restart token.
func IntentKey(node string, name pod.Name) string { return IntentPrefix(node) + string(name) }

// RealityKey returns the key of the running manifest.
func RealityKey(node string, name pod.Name) string { return RealityPrefix(node) + string(name) }

// HealthKey returns the key of the health document.
func HealthKey(node string, name pod.Name) string { return HealthPrefix(name) + node }

// RolloutLockKey returns the key that a rollout of the pod name locks.
func RolloutLockKey(name pod.Name) string { return "lock/replication/" + string(name) }

// IntentLockKey returns the key that other tools create to claim an intent key.
func IntentLockKey(node string, name pod.Name) string { return "lock/" + IntentKey(node, name) }

// UUIDPodKey returns the key of the document that contains a UUID pod's manifest.
func UUIDPodKey(name pod.Name) string { return "pods/" + string(name) }

// UUIDPodStatusKey returns the key of a UUID pod's status document.
func UUIDPodStatusKey(name pod.Name) string { return "status/pods/" + string(name) + "/preparer" }

var uuidPattern = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// IsUUID reports whether name is a lowercase UUID, which is how p2 names a UUID pod.
func IsUUID(name pod.Name) bool { return uuidPattern.MatchString(string(name)) }

// SplitKey parses a key of the form ROOT/FIRST/SECOND. ok is false for any other form.
func SplitKey(key, root string) (first, second string, ok bool) {
	rest, hasRoot := strings.CutPrefix(key, root)
	first, second, _ = strings.Cut(rest, "/")
	return first, second, hasRoot && first != "" && second != "" && !strings.Contains(second, "/")
}

// ValidateNodeName checks that node can be one segment of a key.
func ValidateNodeName(node string) error {
	isInvalidRune := func(r rune) bool { return r == '/' || unicode.IsSpace(r) || unicode.IsControl(r) }
	if strings.Trim(node, ".") == "" || strings.ContainsFunc(node, isInvalidRune) {
		return fmt.Errorf("node name %q: use a name with no '/' or space", node)
	}
	return nil
}
