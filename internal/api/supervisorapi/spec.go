package supervisorapi

import (
	"time"

	"berth/internal/platform/process"
	"berth/internal/pod"
)

// RunSpec is everything that the supervisor needs to manage a run without the agent.
type RunSpec struct {
	RunID pod.RunID `json:"run"`
	// Tasks are in start order.
	Tasks []TaskSpec `json:"tasks"`
	// StopGracePeriod is the time from the beginning of a stop until SIGKILL.
	StopGracePeriod time.Duration `json:"grace"`
	// MaxRuntime is the time from the start of the run until the supervisor stops it. Zero means no limit.
	MaxRuntime time.Duration `json:"maxRuntime,omitempty"`
	// KeepRunningWithoutMain keeps a run that has no main task from finishing, so that a later stop runs its stop scripts.
	KeepRunningWithoutMain bool `json:"linger,omitempty"`
	// PodAddress is the IP address that network lifecycle handlers connect to.
	PodAddress string `json:"address,omitempty"`
	// HostAddress is set instead for a pod on the host's network. Handlers try it if nothing listens on loopback.
	HostAddress string `json:"hostAddress,omitempty"`
	// MaxLogBytes limits the size of each container's log.
	MaxLogBytes int64 `json:"logBytes"`
	// SecretsFile is the path of the run's secrets, for redaction. It is empty if the run has none.
	SecretsFile string `json:"secrets,omitempty"`
	// LogCommands maps a container name to the command that receives the container's output on stdin.
	LogCommands map[string]process.Command `json:"logCommands,omitempty"`
}

// TaskSpec describes one process and its restart policy. Exactly one of Image and Process is set.
type TaskSpec struct {
	// Name is unique in the run, and consists of letters, digits, '-', '_' and '.'.
	Name string `json:"name"`
	// Container names the log that receives the output. Several tasks can share one container.
	Container string   `json:"container"`
	Kind      TaskKind `json:"kind"`

	Image   *ImageTask   `json:"image,omitempty"`
	Process *ProcessTask `json:"process,omitempty"`
	TTY     bool         `json:"tty,omitempty"`
	Stdin   bool         `json:"stdin,omitempty"`

	RestartPolicy pod.RestartPolicy `json:"restart"`
	// MaxRestarts is nil for no limit.
	MaxRestarts *int `json:"maxRestarts,omitempty"`
	// AtMostOnce forbids a restart when the exit code is lost, because the process may have completed its work.
	AtMostOnce bool `json:"once,omitempty"`
	// WaitForStartupProbe delays the tasks after a sidecar until the agent sends MethodMarkStartupPassed for it.
	WaitForStartupProbe bool `json:"gated,omitempty"`

	PostStart  *pod.Action `json:"postStart,omitempty"`
	PreStop    *pod.Action `json:"preStop,omitempty"`
	StopSignal string      `json:"stopSignal"`
	// StopGracePeriod, if set, overrides the run's. It counts from the beginning of this task's own stop.
	StopGracePeriod *time.Duration `json:"grace,omitempty"`

	// IgnorePostStartFailure logs a failure of PostStart instead of terminating the process.
	IgnorePostStartFailure bool `json:"lenient,omitempty"`

	// PodResources are the settings of the run's cgroup, which contains the task's attempts. If it is nil, they are outside of it.
	PodResources *pod.Resources `json:"podResources,omitempty"`

	TransferPolicy *TransferPolicy `json:"noHalt,omitempty"`
	ExitHook       *ExitHook       `json:"finish,omitempty"`
}

// TaskKind determines when a task starts and stops relative to the other tasks of its run.
type TaskKind string

// The task kinds. The failure of a script is logged and has no other effect.
const (
	// KindInit must succeed before the next task starts.
	KindInit TaskKind = "init"
	// KindSidecar keeps running, and is stopped after the main tasks.
	KindSidecar TaskKind = "sidecar"
	// KindMain determines the lifetime of the run, which finishes when all main tasks are in TaskDone.
	KindMain TaskKind = "main"
	// KindScript must exit before the next task starts.
	KindScript TaskKind = "script"
	// KindStopScript runs at the beginning of a stop, before any task receives a signal.
	KindStopScript TaskKind = "stopScript"
)

// IsScript reports whether k is KindScript or KindStopScript, which are not the main process of a container.
func (k TaskKind) IsScript() bool { return k == KindScript || k == KindStopScript }

// ImageTask is a task that runs as an OCI container.
type ImageTask struct {
	Runtime OCIRuntime `json:"runtime"`
	// ConfigPath is the path of the OCI runtime config, which is complete except for the cgroup path. It may have a backup.
	ConfigPath string `json:"config"`
	Rootfs     Rootfs `json:"rootfs"`
	// ScratchDir is the parent directory of the writable layers.
	ScratchDir string `json:"scratch"`
	// PreserveWritableLayer makes all attempts share one writable layer.
	PreserveWritableLayer bool `json:"keepLayer,omitempty"`
	// SubPathMounts are mounted before the container is created.
	SubPathMounts []SubPathMount `json:"pins,omitempty"`
	// SharePID makes the container join the PID namespace of its run.
	SharePID bool `json:"sharePID,omitempty"`
	// TerminationFile is the source of the mount at the container's termination message path. Each attempt gets a new file.
	TerminationFile string `json:"terminationFile,omitempty"`
	// TerminationMessageFromLogs uses the last output of an attempt that fails and leaves that file empty.
	TerminationMessageFromLogs bool `json:"terminationFromLogs,omitempty"`
	// EmulateDocker adds the files that Docker puts into a container's writable layer.
	EmulateDocker bool `json:"emulateDocker,omitempty"`
	// CopiedFiles maps the source of a mount to a host file. Each attempt mounts a new copy of that file instead.
	CopiedFiles map[string]string `json:"copiedFiles,omitempty"`
}

// OCIRuntime is crun, runc or a program with the same command line.
type OCIRuntime struct {
	Path string `json:"path"`
}

// Rootfs lists the unpacked layers of an image.
type Rootfs struct {
	// Layers are directories with a common parent, lowest layer first.
	Layers []string `json:"layers"`
}

// SubPathMount is a bind mount of SubPath, relative to VolumePath, at Target. No container can access the parent of
// Target, so replacing SubPath with a symbolic link afterwards has no effect on the run.
type SubPathMount struct {
	VolumePath string `json:"volume"`
	SubPath    string `json:"subPath"`
	Target     string `json:"target"`
}

// ProcessTask is a task that runs as a process on the host.
type ProcessTask struct {
	process.Command
	Resources pod.Resources `json:"resources,omitzero"`
}

// TransferPolicy lets the process of a task keep running across an update. When its run stops while a newer run of the
// pod is in pod.RunCreated, the process moves to the task of that run that has the same Key. It keeps its cgroup and
// environment; the settings of the new task apply from the next restart.
type TransferPolicy struct {
	Key string `json:"role"`
	// Revision must differ between the two tasks, so that an explicit restart does not keep the process.
	Revision string `json:"revision"`
	// RejectTransfer makes the task start its own process. A rollback sets it, because the old process may be what failed.
	RejectTransfer bool `json:"fresh,omitempty"`
	// Digest identifies the content that the task's own processes execute.
	Digest string `json:"digest"`
}

// AcceptsFrom reports whether a task with policy p, which may be nil, accepts the process of a task with policy source.
func (p *TransferPolicy) AcceptsFrom(source *TransferPolicy) bool {
	return p != nil && !p.RejectTransfer && p.Key == source.Key && p.Revision != source.Revision
}

// ExitHook is a command that runs after each exit of a task's process. It gets two additional arguments: the exit code
// (-1 after a signal or if the code is lost) and the signal number (or 0). Only the removal of the run waits for it.
type ExitHook struct {
	process.Command
	Timeout time.Duration `json:"timeout"`
}
