package output

import (
	"maps"
	"slices"
	"strings"

	"berth/internal/pod"
)

// ShortenDigest returns the algorithm and the first 12 digits of digest, such as "sha256:9f2c1d0e8a7b".
func ShortenDigest(digest string) string {
	algorithm, digits, hasAlgorithm := strings.Cut(digest, ":")
	if !hasAlgorithm {
		return pod.Hash(digest).Short()
	}
	return algorithm + ":" + pod.Hash(digits).Short()
}

// FormatDigests returns the short digests of a revision's containers, which are the keys of digests. It names the
// containers only if there are several. The result is not escaped.
func FormatDigests(digests map[string]string) string {
	var items []string
	for _, container := range slices.Sorted(maps.Keys(digests)) {
		item := ShortenDigest(digests[container])
		if len(digests) > 1 {
			item = container + "=" + item
		}
		items = append(items, item)
	}
	return strings.Join(items, " ")
}
