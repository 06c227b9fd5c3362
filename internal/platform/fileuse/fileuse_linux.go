package fileuse

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"

	"berth/internal/platform/fsutil"
	"berth/internal/platform/process"
)

// listProcessDirs returns /proc/PID for every process. A caller skips one that it cannot read, because the process has exited, or
// belongs to another user and so is not a pod of this agent.
func listProcessDirs() ([]string, error) {
	pids, err := process.ListPIDs()
	if err != nil {
		return nil, fmt.Errorf("list the processes: %w", err)
	}
	var dirs []string
	for _, pid := range pids {
		dirs = append(dirs, filepath.Join("/proc", strconv.Itoa(pid)))
	}
	return dirs, nil
}

// ListMountedLayers returns the set of base names of the lower directories of the overlay mounts in all mount namespaces.
func ListMountedLayers() (map[string]bool, error) {
	processDirs, err := listProcessDirs()
	layers := map[string]bool{}
	isNamespaceRead := map[string]bool{}
	for _, processDir := range processDirs {
		namespace, _ := os.Readlink(filepath.Join(processDir, "ns", "mnt"))
		if namespace == "" || isNamespaceRead[namespace] {
			continue
		}
		for _, mount := range readOverlayMounts(processDir) {
			isNamespaceRead[namespace] = true
			addLowerDirs(layers, mount.VFSOptions)
		}
	}
	return layers, err
}

func readOverlayMounts(processDir string) []*mountinfo.Info {
	file, err := os.Open(filepath.Join(processDir, "mountinfo"))
	if err != nil {
		return nil
	}
	defer file.Close()
	mounts, _ := mountinfo.GetMountsFromReader(file, mountinfo.FSTypeFilter("overlay"))
	return mounts
}

// addLowerDirs adds the base names in the lowerdir options of an overlay mount. The kernel escapes a comma in a value.
func addLowerDirs(layers map[string]bool, options string) {
	for option := range strings.SplitSeq(options, ",") {
		if key, value, _ := strings.Cut(option, "="); key == "lowerdir" || key == "lowerdir+" {
			for dir := range strings.SplitSeq(value, ":") {
				layers[filepath.Base(dir)] = true
			}
		}
	}
}

// ListOpenPaths returns the executable, the working directory and the open files of every process.
func ListOpenPaths() (OpenPaths, error) {
	processDirs, err := listProcessDirs()
	var paths OpenPaths
	for _, processDir := range processDirs {
		links := []string{"exe", "cwd"}
		descriptors, _ := fsutil.ListNames(filepath.Join(processDir, "fd"))
		for _, descriptor := range descriptors {
			links = append(links, filepath.Join("fd", descriptor))
		}
		for _, link := range links {
			if target, _ := os.Readlink(filepath.Join(processDir, link)); filepath.IsAbs(target) {
				paths = append(paths, target)
			}
		}
	}
	return paths, err
}
