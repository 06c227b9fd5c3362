package konlet

import (
	"testing"

	"berth/test/testutil"
)

func TestIsNested(t *testing.T) {
	for source, expected := range map[string]bool{
		"/": true, "/var": true, "/var/lib/docker": true, "/var/lib/docker/containers": true,
		"/var/log": false, "/var/lib/dock": false, "/var/lib/docker-old": false,
	} {
		testutil.AssertEqual(t, source, isNested(source, "/var/lib/docker"), expected)
	}
}
