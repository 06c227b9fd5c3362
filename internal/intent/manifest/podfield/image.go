package podfield

import (
	_ "crypto/sha256" // name.ParseReference validates a digest only if its algorithm is linked in.
	"strings"

	"github.com/google/go-containerregistry/pkg/name"

	"berth/internal/intent/manifest/yamlnode"
)

// ParseImage returns a required image reference, and marks value as editable so that manifest.PinImages rewrites it.
func ParseImage(value yamlnode.Value) string {
	value.MarkEditable()
	return ValidateImage(value, value.Required().Text())
}

// ValidateImage records an error at field if reference is not an image reference. It returns reference.
func ValidateImage(field yamlnode.Value, reference string) string {
	_, err := name.ParseReference(reference)
	if err != nil || strings.Contains(reference, "//") || HasParentSegment(reference) || strings.ContainsFunc(reference, isInvalidHostRune) {
		field.Errorf("%s is not an image reference: write [HOST/]NAME[:TAG][@sha256:HEX], with NAME in lower case", yamlnode.Quote(reference))
	}
	return reference
}

// isInvalidHostRune reports whether name.ParseReference accepts r in a host name although no registry uses it.
func isInvalidHostRune(r rune) bool {
	return r <= ' ' || r > '~' || strings.ContainsRune(`"'$\,;!&()*+<=>`, r)
}
