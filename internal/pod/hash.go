package pod

import (
	"crypto/sha256"
	"encoding/hex"
	"reflect"
)

// Hash is a SHA-256 digest in lowercase hex.
type Hash string

// ComputeHash returns the hash of text. The hash of a manifest's text is its intent hash.
func ComputeHash(text string) Hash { return hashBytes([]byte(text)) }

func hashBytes(data []byte) Hash {
	sum := sha256.Sum256(data)
	return Hash(hex.EncodeToString(sum[:]))
}

// Short returns the first 12 digits, for display.
func (h Hash) Short() string { return string(h[:min(len(h), 12)]) }

// Hash returns the spec hash, which is equal for specs that run the same processes in the same way. It excludes Policy.
//
// Pod records and file names contain spec hashes that cannot be recomputed, so the hash of an existing spec must never
// change. It does not depend on the order of struct fields, and a new field does not affect it while that field is zero.
func (s *Spec) Hash() Hash {
	withoutPolicy := *s
	withoutPolicy.Policy = Policy{}
	return hashCanonical(&withoutPolicy, specLayoutV1)
}

// ComputeRevisionHash returns the hash that identifies a revision: a spec hash and the digest of each container's
// content. It is as stable as Spec.Hash.
func ComputeRevisionHash(specHash Hash, digests map[string]string) Hash {
	return hashCanonical(struct {
		SpecHash Hash              `json:"shape"`
		Digests  map[string]string `json:"digests"`
	}{specHash, digests}, revisionLayoutV1)
}

func hashCanonical(value any, layout objectLayout) Hash {
	const initialBufferSize = 1024
	return hashBytes(appendCanonical(make([]byte, 0, initialBufferSize), reflect.ValueOf(value), layout))
}
