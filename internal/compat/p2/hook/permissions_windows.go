package hook

import (
	"cmp"
	"path/filepath"

	"berth/internal/platform/acl"
)

// checkWritePermissions returns an error if the agent is elevated and a non-administrator can write path or its directory.
func checkWritePermissions(path string) error {
	if !acl.IsElevated() {
		return nil
	}
	return cmp.Or(acl.CheckWritePermissions(path), acl.CheckWritePermissions(filepath.Dir(path)))
}
