// Package volume provides the volumes of a pod as host paths that a container runtime can bind-mount.
//
// Every call can be repeated after a crash at any point, and calls for different runs may be concurrent: all state is in
// the mount table and in two directories. Preparing a run does not affect other runs. A disk is formatted only if it has no
// signature and a sample of it is zero, the contents of a Files volume exist only in memory, and only DeletePersistent deletes
// what a pod has written to a persistent volume.
package volume

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"berth/internal/api/supervisorapi"
	"berth/internal/pod"
	"berth/internal/state/layout"
)

// The host directories in which disks and memory volumes are mounted. The paths, including the spelling "tmpfss", are
// those that konlet uses.
const (
	DiskMountRoot  = pod.DiskMountRoot
	TmpfsMountRoot = "/mnt/disks/gce-containers-mounts/tmpfss"
)

// Options configure a Manager.
type Options struct {
	// StateDir is persistent, and RunDir is cleared at boot. The Manager uses the subdirectory "volumes" of each.
	StateDir, RunDir string
	// ListDisks returns the disks that are attached to the VM. It is called only to mount a disk or to make it writable.
	ListDisks func(context.Context) ([]AttachedDisk, error)
	// FindExternalVolume returns the directory of the named volume that another container engine manages, or "" if there is
	// none. name is a single path element. The Manager uses that directory in place and never deletes it. It may be nil.
	FindExternalVolume func(name string) (dir string, err error)
	// IsRunAlive reports whether a run may have processes. If it is nil, no run has any.
	IsRunAlive func(pod.RunID) bool
	// IsPodDeclared reports whether a source has a manifest for a pod. If it is nil, none has.
	IsPodDeclared func(pod.Name) bool
	// OnWarningChange, if not nil, is called when WatchRun changes the warnings of a pod.
	OnWarningChange func(pod.Name)
	// BeforeDiskRelease, if not nil, is called before a run releases a disk, so that the other runs' claims can be restored first.
	BeforeDiskRelease func()
	Log               *slog.Logger

	// lacksMountSetattr simulates a kernel before Linux 5.12 in tests.
	lacksMountSetattr bool //nolint:unused,nolintlint // Only Linux uses it.
}

// AttachedDisk is a disk that is attached to the VM.
type AttachedDisk struct {
	DeviceName string
	ReadOnly   bool
}

// MountRequest describes the mounts of one container.
type MountRequest struct {
	Run       pod.RunID
	Spec      *pod.Spec
	Container string
	// Mounts are the container's mounts, with the variables in SubPath already expanded.
	Mounts []pod.Mount
	// ImageVolumes are the paths that the image declares with VOLUME. ImageDigest identifies the image.
	ImageVolumes []string
	ImageDigest  string
	// ListImageVolumes returns the VOLUME paths of another container of Spec.
	ListImageVolumes func(container *pod.Container) []string
	// WithRootfs calls its argument, on the calling thread, with the path of the image's root filesystem. It is used only to
	// seed a volume, or to compare one with a new image.
	WithRootfs func(func(root string) error) error
	// WithPreviousRootfs, if not nil, does the same for the image of a container of the revision that the run replaces.
	WithPreviousRootfs func(container string, use func(root string) error) error
	// RuntimePaths are the container's working directory and the destinations of its other bind mounts.
	RuntimePaths []string
	// UID and GID are those of the container's user, who owns a new bind directory.
	UID, GID uint32
	// OCIRuntime is the path of the program that creates the container.
	OCIRuntime string
	// DownwardAPIValues and GetSecret provide the contents of Files volumes.
	DownwardAPIValues pod.DownwardAPIValues
	GetSecret         func(pod.SecretRef) map[string]string
	// ReportProgress, if not nil, receives a description of each slow operation.
	ReportProgress func(string)
}

// BindMount is a recursive bind mount for the container runtime to create.
type BindMount struct {
	Source, Destination                  string
	ReadOnly, HostToContainerPropagation bool
	// RecursiveReadOnly extends ReadOnly to the mounts below Source. It is set only if the runtime and the kernel support that.
	RecursiveReadOnly bool
	// DeferredSubPath is set if an init container or sidecar may create the subPath later. Source then exists only after
	// MountSubPath, which must be called just before the container starts.
	DeferredSubPath *supervisorapi.SubPathMount
}

// Manager manages the volumes of all pods.
type Manager struct {
	opts     Options
	locks    sync.Map // resource name -> *sync.Mutex
	warnings warningStore
	// runtimeSupport maps the version of an OCI runtime's file to whether it supports "rro". grownDisks maps a disk claim
	// name to the diskGeometry that its filesystem fills.
	runtimeSupport, grownDisks sync.Map //nolint:unused,nolintlint // Only Linux uses them.
}

// New returns a Manager. It performs no I/O.
func New(opts Options) *Manager {
	if opts.Log == nil {
		opts.Log = slog.New(slog.DiscardHandler)
	}
	if opts.IsRunAlive == nil {
		opts.IsRunAlive = func(pod.RunID) bool { return false }
	}
	if opts.IsPodDeclared == nil {
		opts.IsPodDeclared = func(pod.Name) bool { return false }
	}
	if opts.BeforeDiskRelease == nil {
		opts.BeforeDiskRelease = func() {}
	}
	if opts.OnWarningChange == nil {
		opts.OnWarningChange = func(pod.Name) {}
	}
	return &Manager{opts: opts, warnings: warningStore{stored: map[pod.RunID][]warning{}, transient: map[pod.RunID]map[string]string{}}}
}

// ListRuns returns the runs that have resources for Release to free.
func (m *Manager) ListRuns() ([]pod.RunID, error) {
	if m.opts.StateDir == "" {
		return layout.ListRuns(m.runsRoot())
	}
	return layout.ListRuns(m.runsRoot(), m.scratchRoot())
}

func (m *Manager) lockResource(name string) (unlock func()) {
	entry, _ := m.locks.LoadOrStore(name, new(sync.Mutex))
	mu := entry.(*sync.Mutex)
	mu.Lock()
	return mu.Unlock
}

func (m *Manager) runsRoot() string    { return filepath.Join(m.opts.RunDir, "volumes", "runs") }
func (m *Manager) scratchRoot() string { return filepath.Join(m.opts.StateDir, "volumes", "scratch") }

// runSubdirectory is a subdirectory of a run's directory that holds one kind of mount or claim. The values are stored.
type runSubdirectory string

const (
	subdirMemory     runSubdirectory = "memory" // a tmpfs for each memory emptyDir
	subdirFiles      runSubdirectory = "files"  // a tmpfs for each Files volume
	subdirSized      runSubdirectory = "sized"  // a loop mount for each disk emptyDir with a size limit
	subdirSubPaths   runSubdirectory = "pins"   // a bind mount for each subPath, and for each image volume with a pending change
	subdirHostBinds  runSubdirectory = "shown"  // a claim for each memory emptyDir that is bound below TmpfsMountRoot
	subdirDisks      runSubdirectory = "disks"  // a claim for each disk
	subdirPersistent runSubdirectory = "kept"   // a claim for each persistent volume
)

func (m *Manager) subdirectoryPath(run pod.RunID, subdirectory runSubdirectory) string {
	return filepath.Join(m.runsRoot(), run.String(), string(subdirectory))
}

// listClaimingRuns returns the runs that have a claim file with the given name in subdirectory.
func (m *Manager) listClaimingRuns(subdirectory runSubdirectory, name string) ([]pod.RunID, error) {
	runs, err := m.ListRuns()
	return slices.DeleteFunc(runs, func(run pod.RunID) bool {
		_, err := os.Lstat(filepath.Join(m.subdirectoryPath(run, subdirectory), name))
		return os.IsNotExist(err)
	}), err
}

// hashFileName derives a fixed-length file name from arbitrary text.
func hashFileName(text string) string { return string(pod.ComputeHash(text))[:32] }
