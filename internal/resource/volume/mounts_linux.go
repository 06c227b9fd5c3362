package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/errdefs"
	"berth/internal/platform/fsutil"
	"berth/internal/pod"
)

// PrepareMounts prepares the volumes of one container, and returns its bind mounts with parents before their children. It
// may create host paths, so at boot it must run after the fstab mounts. It waits for a host path that does not respond, until
// ctx is done. After an error, call Release to free what was prepared.
func (m *Manager) PrepareMounts(ctx context.Context, req MountRequest) ([]BindMount, error) {
	if req.ReportProgress == nil {
		req.ReportProgress = func(string) {}
	}
	var binds []BindMount
	for _, mount := range req.Mounts {
		volume, isDeclared := req.Spec.FindVolume(mount.Volume)
		if !isDeclared {
			return nil, errdefs.Permanent(fmt.Errorf("volume %s: not declared in the pod's volumes", mount.Volume))
		}
		switch bind, err := m.prepareMount(ctx, req, volume, mount); {
		case errors.Is(err, errMissingSocket):
			m.addWarnings(req.Run, warning{Message: fmt.Sprintf("volume %s is not mounted, because the socket %q does not exist; "+
				"start its server and run berth restart %s", volume.Name, volume.HostPath.Path, req.Run.Pod)})
		case err != nil:
			return nil, fmt.Errorf("volume %s: %w", mount.Volume, err)
		default:
			binds = append(binds, bind)
		}
	}
	for _, mountPath := range FilterUncoveredPaths(req.ImageVolumes, req.Mounts) {
		source, err := m.prepareImageVolume(ctx, req, mountPath)
		if err != nil {
			return nil, fmt.Errorf("image volume %s: %w", mountPath, err)
		}
		binds = append(binds, BindMount{Source: source, Destination: mountPath})
	}
	slices.SortStableFunc(binds, func(a, b BindMount) int {
		return cmp.Compare(strings.Count(a.Destination, "/"), strings.Count(b.Destination, "/"))
	})
	return binds, m.makeNestedMountPoints(req, binds)
}

func (m *Manager) prepareMount(ctx context.Context, req MountRequest, volume pod.Volume, mount pod.Mount) (BindMount, error) {
	subPath := path.Clean(mount.SubPath)
	if volume.Bind != nil {
		subPath = path.Join(volume.Bind.Path, subPath)
	}
	if !filepath.IsLocal(subPath) || slices.Contains(strings.Split(mount.SubPath, "/"), "..") {
		return BindMount{}, errdefs.Permanent(fmt.Errorf(`subPath %q must be a relative path inside the volume, without ".."`, mount.SubPath))
	}
	volumePath, err := m.prepareVolume(ctx, req, volume, mount)
	if err != nil {
		return BindMount{}, err
	}
	bind := BindMount{
		Source: volumePath, Destination: path.Join("/", mount.Path), ReadOnly: mount.ReadOnly || volume.Files != nil && !volume.Files.Writable,
		HostToContainerPropagation: mount.HostToContainerPropagation,
	}
	hostPath := volumePath
	if subPath != "." {
		bind.Source = m.getPinPath(req, bind.Destination)
		subPathMount := supervisorapi.SubPathMount{VolumePath: volumePath, SubPath: subPath, Target: bind.Source}
		if volume.Files == nil && hasWritableMount(listPrecedingContainers(req.Spec, req.Container), volume.Name) {
			bind.DeferredSubPath = &subPathMount
			hostPath = filepath.Join(volumePath, subPath)
		} else {
			err = MountSubPath(subPathMount)
			hostPath = bind.Source
		}
	}
	if err == nil && bind.ReadOnly && volume.IsPersistent() {
		err = m.requireRecursiveReadOnly(ctx, req, &bind, hostPath)
	}
	return bind, err
}

// prepareVolume returns the host path of the root of volume.
func (m *Manager) prepareVolume(ctx context.Context, req MountRequest, volume pod.Volume, mount pod.Mount) (string, error) {
	switch {
	case volume.HostPath != nil:
		if err := waitForFilesystem(ctx, volume.HostPath.Path, mount.SubPath, req.ReportProgress); err != nil {
			return "", err
		}
		return volume.HostPath.Path, prepareHostPath(*volume.HostPath)
	case volume.EmptyDir != nil:
		return m.prepareEmptyDir(ctx, req.Run, req.Spec, volume)
	case volume.Files != nil:
		return m.prepareFiles(req, volume)
	case volume.Disk != nil:
		return m.mountDisk(ctx, req.Run, *volume.Disk, hasWritableMount(req.Spec.Containers, volume.Name), req.ReportProgress)
	case volume.Bind != nil:
		return m.prepareBindDirectory(ctx, req, volume)
	case volume.NamedVolume != "":
		return m.prepareNamedVolume(ctx, req, volume, mount)
	}
	return "", errdefs.Permanent(errors.New("no volume source is set"))
}

// getPinPath returns the host mount point that fixes the source of the container's mount at destination. No container can
// modify its parent directory.
func (m *Manager) getPinPath(req MountRequest, destination string) string {
	return filepath.Join(m.subdirectoryPath(req.Run, subdirSubPaths), hashFileName(req.Container+"\x00"+destination))
}

// listPrecedingContainers returns the init containers and sidecars that start before the named container.
func listPrecedingContainers(spec *pod.Spec, container string) []pod.Container {
	end := slices.IndexFunc(spec.Containers, func(c pod.Container) bool {
		return c.Name == container || c.Role == pod.RoleMain
	})
	return spec.Containers[:max(end, 0)]
}

func isMounted(containers []pod.Container, volume string) bool {
	return slices.ContainsFunc(containers, func(c pod.Container) bool {
		return slices.ContainsFunc(c.Mounts, func(m pod.Mount) bool { return m.Volume == volume })
	})
}

func hasWritableMount(containers []pod.Container, volume string) bool {
	return slices.ContainsFunc(containers, func(c pod.Container) bool {
		return slices.ContainsFunc(c.Mounts, func(m pod.Mount) bool { return m.Volume == volume && !m.ReadOnly })
	})
}

// Activate performs the steps that must wait until the previous run has stopped. Call it just before starting run. It
// binds memory volumes below TmpfsMountRoot, applies the pod's fsGroup to disks and named volumes, remounts a disk that was
// unmounted after PrepareMounts, updates the embedded files of bind directories, and seeds or renames image volumes.
func (m *Manager) Activate(ctx context.Context, run pod.RunID, spec *pod.Spec) error {
	if err := m.applyPendingChanges(ctx, run, eventStart); err != nil {
		return err
	}
	for _, volume := range spec.Volumes {
		var err error
		switch {
		case volume.EmptyDir != nil && volume.EmptyDir.MountAtKonletPath:
			err = m.bindHostPath(run, volume.Name)
		case volume.Disk != nil:
			err = m.activateDisk(ctx, run, spec, volume)
		case volume.Bind != nil && isMounted(spec.Containers, volume.Name):
			err = m.updateBindFiles(volume)
		case volume.NamedVolume != "" && spec.FSGroup != nil && hasWritableMount(spec.Containers, volume.Name):
			err = m.applyFSGroupToNamedVolume(ctx, spec, volume)
		}
		if err != nil {
			return fmt.Errorf("volume %s: %w", volume.Name, err)
		}
	}
	return nil
}

// Release frees the volumes of run, whose containers must have stopped. A disk stays mounted while another run claims it.
func (m *Manager) Release(run pod.RunID) error {
	if err := m.applyPendingChanges(context.Background(), run, eventRelease); err != nil {
		return fmt.Errorf("release volumes of run %s: %w", run, err)
	}
	defer m.deleteWarnings(run)
	dir := filepath.Join(m.runsRoot(), run.String())
	if _, err := os.Lstat(dir); !os.IsNotExist(err) {
		// SubPath mounts and host binds refer to the other mounts, so they are released first.
		for _, step := range []struct {
			subdirectory runSubdirectory
			release      func(run pod.RunID, entry string) error
		}{
			{subdirSubPaths, unmountRecursively},
			{subdirHostBinds, m.unbindHostPath},
			{subdirMemory, unmountRecursively},
			{subdirFiles, unmountRecursively},
			{subdirSized, unmountRecursively},
			{subdirDisks, func(run pod.RunID, claim string) error {
				m.opts.BeforeDiskRelease()
				return m.releaseDisk(run, claim)
			}},
		} {
			names, err := fsutil.ListNames(m.subdirectoryPath(run, step.subdirectory))
			for _, name := range names {
				err = errors.Join(err, step.release(run, filepath.Join(m.subdirectoryPath(run, step.subdirectory), name)))
			}
			if err != nil {
				return fmt.Errorf("release volumes of run %s: %w", run, err)
			}
		}
	}
	return errors.Join(fsutil.RemoveAll(dir), fsutil.RemoveAll(m.scratchDir(run)))
}

func (m *Manager) scratchDir(run pod.RunID) string {
	return filepath.Join(m.scratchRoot(), run.String())
}

// recordClaim records that run uses the shared resource name. It must be called before the first use.
func (m *Manager) recordClaim(run pod.RunID, subdirectory runSubdirectory, name string) error {
	if err := os.MkdirAll(m.subdirectoryPath(run, subdirectory), 0o700); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(m.subdirectoryPath(run, subdirectory), name), nil, 0o600)
}

// RestoreClaims recreates the files that run has lost and that say which shared mounts it uses. Without one, the release of another
// run would unmount a disk, and the release of run would unmount nothing. It does nothing for a run that has been released.
func (m *Manager) RestoreClaims(run pod.RunID, spec *pod.Spec) {
	for _, volume := range spec.Volumes {
		var subdirectory runSubdirectory
		var name string
		switch {
		case volume.Disk != nil:
			subdirectory = subdirDisks
			name = diskClaimName(*volume.Disk)
		case volume.EmptyDir != nil && volume.EmptyDir.MountAtKonletPath:
			subdirectory = subdirHostBinds
			name = volume.Name
		}
		if !isFileName(name) || !isMounted(spec.Containers, volume.Name) {
			continue
		}
		claim := filepath.Join(m.subdirectoryPath(run, subdirectory), name)
		if _, err := os.Lstat(claim); os.IsNotExist(err) {
			_ = os.WriteFile(claim, nil, 0o600) // The directory is missing before the first claim and after the release.
		}
	}
}
