package bootwait

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
	"github.com/moby/sys/mountinfo"
)

// fstabEntry is a line of /etc/fstab that has a mount point.
type fstabEntry struct {
	mountPoint string
	// optional is true if the boot continues without this mount (nofail, noauto or bg).
	optional bool
}

func parseFstab(text string) []fstabEntry {
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`, `\\`, `\`)
	var entries []fstabEntry
	for line := range strings.Lines(text) {
		fields := append(strings.Fields(line), "", "", "", "")
		dir := unescape.Replace(fields[1])
		if strings.HasPrefix(fields[0], "#") || !filepath.IsAbs(dir) || fields[2] == "swap" || fields[2] == "ignore" {
			continue
		}
		options := strings.Split(fields[3], ",")
		optional := slices.Contains(options, "nofail") || slices.Contains(options, "noauto") || slices.Contains(options, "bg")
		entries = append(entries, fstabEntry{filepath.Clean(dir), optional})
	}
	return entries
}

// listUnmountedEntries returns the fstab entries whose mount point is not in the mount table. An automount counts as
// mounted.
func listUnmountedEntries() ([]fstabEntry, error) {
	text, err := os.ReadFile("/etc/fstab")
	if os.IsNotExist(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return nil, err
	}
	mounted := make(map[string]bool, len(mounts))
	for _, mount := range mounts {
		mounted[mount.Mountpoint] = true
	}
	var missing []fstabEntry
	for _, entry := range parseFstab(string(text)) {
		if mounted[entry.mountPoint] {
			continue // Do not resolve the path: lstat blocks on an unreachable network filesystem.
		}
		entry.mountPoint = resolveSymlinks(entry.mountPoint)
		if !mounted[entry.mountPoint] {
			missing = append(missing, entry)
		}
	}
	return missing, nil
}

// resolveSymlinks resolves the symlinks in path, which does not have to exist.
func resolveSymlinks(path string) string {
	if resolved, err := securejoin.SecureJoin("/", path); err == nil {
		return resolved
	}
	return filepath.Clean(path)
}

// overlapsPath reports whether hostPath is inside the mount point or contains it. It returns false for "/": a pod that
// mounts the whole host is assumed to monitor it, and is not blocked.
func (entry fstabEntry) overlapsPath(hostPath string) bool {
	hostPath = resolveSymlinks(hostPath) + "/"
	return strings.HasPrefix(hostPath, entry.mountPoint+"/") || strings.HasPrefix(entry.mountPoint, hostPath)
}

func (entry fstabEntry) formatNotMounted() string {
	return fmt.Sprintf("%s is in /etc/fstab but is not mounted; mount it, or remove its line", entry.mountPoint)
}
