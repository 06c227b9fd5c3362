// Package volumes is the module that mounts each run's volumes and disks.
package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"berth/internal/api/supervisorapi"
	"berth/internal/manager"
	"berth/internal/metadata"
	"berth/internal/platform/errdefs"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler"
	"berth/internal/reconciler/launcher"
	"berth/internal/resource/volume"
	"berth/internal/state/layout"
)

const id = "volumes"

// Dependencies are the module's collaborators.
type Dependencies struct {
	Pods      *reconciler.Snapshots
	ListDisks func(ctx context.Context) ([]metadata.Disk, error)
	// FindExternalVolume is passed to volume.Options.
	FindExternalVolume func(name string) (dir string, err error)
	// GetRuns returns the supervisor's status of the runs of a pod.
	GetRuns func(name pod.Name) (runs map[int]supervisorapi.RunStatus, connected bool)
	// ListDeclaredPods returns the pods for which a source has a manifest.
	ListDeclaredPods func() []pod.Name
	// WithStoredImage mounts the stored image with the given digest at mountPoint, for the duration of use and on its thread.
	WithStoredImage func(digest, mountPoint string, use func() error) error
	EnqueuePod      func(name pod.Name)
}

// Module is safe for concurrent use.
type Module struct {
	manager.Scope
	deps    Dependencies
	volumes *volume.Manager
}

var _ interface {
	launcher.Provisioner
	launcher.RunActivator
	launcher.RunInspector
	launcher.RunReleaser
	launcher.RunLister
} = (*Module)(nil)

// New returns the module.
func New(modules *manager.Manager, paths layout.Layout, deps Dependencies) *Module {
	m := &Module{Scope: modules.NewScope(id), deps: deps}
	m.volumes = volume.New(volume.Options{
		StateDir: paths.StateDir, RunDir: paths.RunDir, ListDisks: m.listDisks, FindExternalVolume: deps.FindExternalVolume, Log: m.Log(),
		IsRunAlive: m.isRunAlive, OnWarningChange: deps.EnqueuePod, BeforeDiskRelease: m.restoreAllClaims,
		IsPodDeclared: func(name pod.Name) bool { return slices.Contains(deps.ListDeclaredPods(), name) },
	})
	return m
}

// Describe returns the module's definition.
func (m *Module) Describe() *manager.Module {
	return &manager.Module{ID: id, Description: "Mounts volumes and disks", Setup: m.startWatchLoop}
}

// isRunAlive returns true if it cannot tell.
func (m *Module) isRunAlive(run pod.RunID) bool {
	runs, connected := m.deps.GetRuns(run.Pod)
	return !connected || runs[run.RunNumber].Phase.IsAlive()
}

func (m *Module) listDisks(ctx context.Context) ([]volume.AttachedDisk, error) {
	disks, err := m.deps.ListDisks(ctx)
	attached := make([]volume.AttachedDisk, len(disks))
	for i, disk := range disks {
		attached[i] = volume.AttachedDisk{DeviceName: disk.DeviceName, ReadOnly: disk.IsReadOnly()}
	}
	return attached, err
}

// AppliesTo reports whether revision declares a volume, or has an image that does.
func (m *Module) AppliesTo(revision *lifecycle.Revision) bool {
	return len(revision.Spec.Volumes) > 0 || revision.HasImageVolumes
}

// ProvisionRun prepares the mounts of each container that has an image.
func (m *Module) ProvisionRun(ctx context.Context, run *launcher.Run) error {
	defer run.Progress.SetMessage("")
	return run.ForEachContainer(launcher.HasImage, func(container *launcher.Container) error {
		resolved, err := run.ResolveContainer(container.Spec)
		if err != nil {
			return err
		}
		if resolved.SubPathError != nil {
			return pod.WithReason(errdefs.Permanent(resolved.SubPathError), pod.ReasonVolumeFailed)
		}
		mounts, err := m.volumes.PrepareMounts(ctx, m.newMountRequest(run, container, resolved.Mounts))
		container.Mounts = append(container.Mounts, mounts...)
		return pod.WithReason(err, pod.ReasonVolumeFailed)
	})
}

func (m *Module) newMountRequest(run *launcher.Run, container *launcher.Container, mounts []pod.Mount) volume.MountRequest {
	name := container.Spec.Name
	image := run.Contents.Images[name]
	runtimePaths := []string{cmp.Or(container.Spec.WorkingDir, image.Config.WorkingDir)}
	for _, mount := range container.Mounts {
		runtimePaths = append(runtimePaths, mount.Destination)
	}
	for _, tmpfs := range container.Spec.Tmpfs {
		runtimePaths = append(runtimePaths, tmpfs.Path)
	}
	return volume.MountRequest{
		Run: run.ID, Spec: &run.Revision.Spec, Container: name, Mounts: mounts, RuntimePaths: runtimePaths, OCIRuntime: run.Runtime.Path,
		ImageVolumes: run.Contents.ListImageVolumes(container.Spec), ImageDigest: image.Digest, WithRootfs: container.WithRootfs,
		DownwardAPIValues: run.GetDownwardAPIValues(), GetSecret: run.Secrets.Lookup, ReportProgress: run.Progress.SetMessage,
		UID: container.User.UID, GID: container.User.GID,
		ListImageVolumes: func(other *pod.Container) []string {
			if run.Contents.Images[other.Name] == nil {
				return nil
			}
			return run.Contents.ListImageVolumes(other)
		},
		WithPreviousRootfs: func(other string, use func(root string) error) error { return m.withPreviousRootfs(run, other, use) },
	}
}

// withPreviousRootfs calls use with the root filesystem of a container's image in the revision that run replaces.
func (m *Module) withPreviousRootfs(run *launcher.Run, container string, use func(root string) error) error {
	snapshot, exists := m.deps.Pods.Get(run.ID.Pod)
	if !exists || snapshot.Record.Current == nil {
		return errors.New("the pod has no deployed revision")
	}
	root := filepath.Join(run.BundleDir, "previous-image")
	return m.deps.WithStoredImage(snapshot.Record.Current.Digests[container], root, func() error { return use(root) })
}

// restoreClaims repairs the claims of the runs that record references.
func (m *Module) restoreClaims(record *lifecycle.Record) {
	for _, instance := range record.ListInstances() {
		m.volumes.RestoreClaims(pod.RunID{Pod: record.Name, RunNumber: instance.RunNumber}, &instance.Spec)
	}
}

func (m *Module) restorePodClaims(name pod.Name) {
	if snapshot, exists := m.deps.Pods.Get(name); exists {
		m.restoreClaims(snapshot.Record)
	}
}

func (m *Module) restoreAllClaims() {
	for _, snapshot := range m.deps.Pods.List() {
		m.restoreClaims(snapshot.Record)
	}
}

// InspectRun repairs the claims of a run's pod, and returns the warnings about the run's volumes.
func (m *Module) InspectRun(state *lifecycle.RunState) []string {
	m.restorePodClaims(state.ID.Pod)
	return m.volumes.ListWarnings(state.ID)
}

// ActivateRun makes the changes to a run's volumes that would have disturbed the previous run.
func (m *Module) ActivateRun(ctx context.Context, run pod.RunID, revision *lifecycle.Revision) error {
	return pod.WithReason(m.volumes.Activate(ctx, run, &revision.Spec), pod.ReasonVolumeFailed)
}

// ReleaseRun unmounts a run's volumes and deletes the temporary ones.
func (m *Module) ReleaseRun(run pod.RunID) error {
	m.restorePodClaims(run.Pod)
	if err := m.volumes.Release(run); err != nil {
		return pod.WithReason(fmt.Errorf("release the volumes: %w", err), pod.ReasonVolumeFailed)
	}
	return nil
}

// ListRuns returns the runs that hold a volume.
func (m *Module) ListRuns() ([]pod.RunID, error) { return m.volumes.ListRuns() }
