package volume

import (
	"net/url"
	"slices"
	"strings"
	"testing"

	"berth/internal/pod"
)

func TestFilterUncoveredPaths_Normalization(t *testing.T) {
	actual := FilterUncoveredPaths([]string{"data/", "/data", "/", "/srv", "/srv/db", "/srv2", "/a/../b"}, []pod.Mount{{Path: "srv/"}})
	if expected := []string{"/b", "/data", "/srv2"}; !slices.Equal(actual, expected) {
		t.Errorf("expected %q, got %q", expected, actual)
	}
	if actual := FilterUncoveredPaths([]string{"/data"}, []pod.Mount{{Path: "/"}}); len(actual) > 0 {
		t.Errorf("expected a mount at / to cover every path, got %q", actual)
	}
}

func TestEscapePathElement_RoundTrip(t *testing.T) {
	for _, text := range []string{"data", ".", "..", "../x", "/var/lib/db", `a\b`, "%2E", "a b\n"} {
		escaped := escapePathElement(text)
		decoded, err := url.PathUnescape(escaped)
		if err != nil || decoded != text || strings.HasPrefix(escaped, ".") || strings.ContainsAny(escaped, `/\`) {
			t.Errorf("%q was escaped as %q and decoded as %q, %v", text, escaped, decoded, err)
		}
	}
}
