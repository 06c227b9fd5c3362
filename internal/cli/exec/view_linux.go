package exec

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"berth/internal/api/control"
	"berth/internal/platform/osthread"
	"berth/internal/platform/process"
	"berth/internal/platform/rootdir"
	"berth/internal/supervisor/oci"
)

// view is a detached copy of the mounts that make up a container's files. It is in no mount table, and ends when tree is closed.
type view struct {
	tree *os.File
	// isLive is set if the root is that of the running container. Otherwise it is read-only, and lacks what the container wrote.
	isLive bool
}

func openView(session control.Session) (view, error) {
	if session.ProcessID.PID != 0 {
		tree, err := cloneProcessRoot(session.ProcessID)
		if err == nil || !session.ProcessID.HasExited() {
			return view{tree: tree, isLive: true}, err
		}
	}
	layers, err := linkLayers(session.Dir, session.Layers)
	if err != nil {
		return view{}, err
	}
	var tree *os.File
	mountPoint := filepath.Join(session.Dir, "view")
	err = oci.Rootfs{Layers: layers}.WithMount(mountPoint, newMemoryLayer(mountPoint), func() error {
		root, err := rootdir.Open(mountPoint)
		if err != nil {
			return err
		}
		defer root.Close()
		if err := errors.Join(os.Chmod(mountPoint, 0o755), attachMounts(root, session.Mounts), remountReadOnly(mountPoint)); err != nil {
			return err
		}
		tree, err = cloneTree(mountPoint)
		return err
	})
	return view{tree: tree}, err
}

// linkLayers returns a symbolic link in dir for each of layers. A Rootfs needs a common parent, which a preserved writable layer and
// the image's layers do not have.
func linkLayers(dir string, layers []string) (links []string, err error) {
	for i, layer := range layers {
		links = append(links, filepath.Join(dir, strconv.Itoa(i)))
		if err := os.Symlink(layer, links[i]); err != nil {
			return nil, err
		}
	}
	return links, nil
}

// newMemoryLayer returns a writable layer beside mountPoint. It needs no disk space, and ends with its mount namespace.
func newMemoryLayer(mountPoint string) *oci.WritableLayer {
	dir := mountPoint + "-layer"
	return &oci.WritableLayer{MemoryDir: dir, UpperDir: filepath.Join(dir, "upper"), WorkDir: filepath.Join(dir, "work")}
}

// cloneProcessRoot copies the mounts of a process's namespace. Unlike /proc/PID/root, the copy keeps its volumes if the process exits.
func cloneProcessRoot(id process.ID) (tree *os.File, err error) {
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/mnt", id.PID))
	if err != nil {
		// An exiting process loses its namespaces shortly before it counts as exited.
		return nil, errors.Join(err, waitBrieflyForExit(id))
	}
	defer namespace.Close()
	if id.HasExited() {
		return nil, os.ErrProcessDone // Its PID may have been reused.
	}
	err = osthread.RunOnDedicatedThread(func() (err error) {
		if err := errors.Join(unix.Unshare(unix.CLONE_FS), unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNS)); err != nil {
			return fmt.Errorf("enter the container's mount namespace: %w", err)
		}
		tree, err = cloneTree("/")
		return err
	})
	return tree, err
}

func waitBrieflyForExit(id process.ID) error {
	ctx, cancel := context.WithTimeout(context.Background(), process.KillTimeout)
	defer cancel()
	return id.WaitForExit(ctx)
}

// cloneTree returns a detached, recursive bind mount of path.
func cloneTree(path string) (*os.File, error) {
	fd, err := unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err != nil {
		return nil, &os.PathError{Op: "open_tree", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

// attachMounts mounts each of mounts that has a source in root. The caller must be in its own mount namespace.
func attachMounts(root rootdir.Dir, mounts []control.SessionMount) error {
	for _, mount := range mounts {
		if mount.Source == "" {
			continue
		}
		if err := attachMount(root, mount); err != nil {
			return fmt.Errorf("mount the volume at %s: %w", mount.Destination, err)
		}
	}
	return nil
}

func attachMount(root rootdir.Dir, mount control.SessionMount) error {
	tree, err := cloneSource(mount)
	if err != nil {
		return err
	}
	defer tree.Close()
	if err := attachTree(root, tree, mount.Destination); err != nil {
		return err
	}
	switch {
	case mount.RecursiveReadOnly:
		return unix.MountSetattr(int(tree.Fd()), "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
	case mount.ReadOnly:
		return remountReadOnly(rootdir.GetDescriptorPath(tree))
	}
	return nil
}

// cloneSource does not let a symbolic link in mount.SubPath lead out of the volume.
func cloneSource(mount control.SessionMount) (*os.File, error) {
	if mount.SubPath == "" {
		return cloneTree(mount.Source)
	}
	volume, err := rootdir.Open(mount.Source)
	if err != nil {
		return nil, err
	}
	defer volume.Close()
	resolved, err := volume.Resolve(mount.SubPath)
	if err != nil {
		return nil, err
	}
	handle, err := volume.OpenHandle(resolved)
	if err != nil {
		return nil, err
	}
	defer handle.Close()
	return cloneTree(rootdir.GetDescriptorPath(handle))
}

// attachTree mounts the detached tree at destination in root.
func attachTree(root rootdir.Dir, tree *os.File, destination string) error {
	info, err := tree.Stat()
	if err != nil {
		return err
	}
	mountPoint, err := root.CreateMountPoint(destination, info.IsDir())
	if err != nil {
		return err
	}
	defer mountPoint.Close()
	const flags = unix.MOVE_MOUNT_F_EMPTY_PATH | unix.MOVE_MOUNT_T_EMPTY_PATH
	if err := unix.MoveMount(int(tree.Fd()), "", int(mountPoint.Fd()), "", flags); err != nil {
		return err
	}
	// A copy of a shared mount would pass later mounts on to the original.
	return unix.Mount("", rootdir.GetDescriptorPath(tree), "", unix.MS_REC|unix.MS_SLAVE, "")
}

// remountReadOnly keeps the other restrictions of the mount at path.
func remountReadOnly(path string) error {
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return err
	}
	kept := uintptr(stat.Flags) & (unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC) // The ST_ flags have the same values.
	return unix.Mount("", path, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|kept, "")
}
