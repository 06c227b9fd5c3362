package host

import (
	"cmp"
	"fmt"
	"path"
	"path/filepath"
	"slices"

	"berth/internal/api/supervisorapi"
	"berth/internal/pod"
	"berth/internal/reconciler/launcher"
	"berth/internal/resource/volume"
)

const (
	// terminationMountSuffix follows a container's name in the name of the tmpfs that holds its termination message file.
	terminationMountSuffix = ".termination"
	// terminationMountOptions limit the memory that a container can use through that file.
	terminationMountOptions = "mode=700,size=1m"
)

// addTerminationFile mounts a file at the termination message path of container, and names it in task. The supervisor creates it.
func addTerminationFile(run *launcher.Run, container *launcher.Container, task *supervisorapi.ImageTask) error {
	task.TerminationMessageFromLogs = container.Spec.TerminationMessageFromLogs
	destination := path.Join("/", cmp.Or(container.Spec.TerminationMessagePath, pod.DefaultTerminationMessagePath))
	// With a volume at /dev, the runtime would create the mount point in the volume, or fail if that is read-only.
	if path.Dir(destination) == "/dev" && slices.ContainsFunc(container.Mounts, func(mount volume.BindMount) bool {
		return path.Clean(mount.Destination) == "/dev"
	}) {
		return nil
	}
	dir := filepath.Join(run.BundleDir, container.Spec.Name+terminationMountSuffix)
	if err := mountTmpfs(dir, terminationMountOptions); err != nil {
		return fmt.Errorf("create the termination message file: %w", err)
	}
	task.TerminationFile = filepath.Join(dir, "message")
	// The mount is first, so that a volume at the same path replaces it.
	container.Mounts = slices.Insert(container.Mounts, 0, volume.BindMount{Source: task.TerminationFile, Destination: destination})
	return nil
}
