package bootwait

import (
	"testing"

	"berth/test/testutil"
)

// TestFormat_MarkerFiles pins the marker file names, which processes of different versions share within one boot.
func TestFormat_MarkerFiles(t *testing.T) {
	testutil.AssertDeepEqual(t, []string{markerScriptSkipped, markerBootComplete}, []string{"boot-script-released", "boot-passed"})
}
