package consulkv

import (
	"strings"

	"berth/internal/pod"
)

// MaxTokenBytes is the size limit of a retry or rollback token. A node ignores a longer one.
const MaxTokenBytes = 256

// TokenKind is the last segment of a token key. The restart token has no key of its own: it is the flags of the intent key.
type TokenKind string

// The kinds of token keys.
const (
	TokenRetry    TokenKind = "retry"
	TokenRollback TokenKind = "rollback"
)

// ListTokenKinds returns every TokenKind.
func ListTokenKinds() []TokenKind { return []TokenKind{TokenRetry, TokenRollback} }

// FormatMetadataKey returns the metadata key that holds the same token for the pod name.
func (k TokenKind) FormatMetadataKey(name pod.Name) string {
	if k == TokenRetry {
		return pod.KeyRetryPrefix + string(name)
	}
	return pod.KeyRollbackPrefix + string(name)
}

// TokenKey returns the key of a token. It is below the intent key, so the node's watch and ACL policy cover it, and a release
// that reads no tokens ignores it.
func TokenKey(node string, name pod.Name, kind TokenKind) string {
	return IntentKey(node, name) + "/" + string(kind)
}

// SplitTokenKey parses a result of TokenKey. ok is false for any other key. name has not been validated with pod.ParseName.
func SplitTokenKey(key string) (node string, name pod.Name, kind TokenKind, ok bool) {
	intentKey, suffix, _ := strings.CutLast(key, "/")
	node, id, ok := SplitKey(intentKey, IntentRoot)
	kind = TokenKind(suffix)
	return node, pod.Name(id), kind, ok && (kind == TokenRetry || kind == TokenRollback)
}
