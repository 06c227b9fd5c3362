package launcher

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/errdefs"
	"berth/internal/platform/hostinfo"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/resource/network"
	"berth/internal/resource/secret"
	"berth/internal/resource/volume"
)

// maxHostnameLength is the length limit of a DNS label.
const maxHostnameLength = 63

// Run is the state that the steps share while they provision one run.
type Run struct {
	ID       pod.RunID
	Revision *lifecycle.Revision
	// IsRecovery is set if the run restores a revision that ran before.
	IsRecovery bool
	Progress   Progress
	Contents   Contents
	Containers []*Container
	// BundleDir is in memory, and ScratchDir is on disk. The launcher deletes both when it releases the run.
	BundleDir, ScratchDir string
	// NodeName is the host's name, and Hostname is the name that the run's processes see.
	NodeName, Hostname string
	// HostMemoryBytes is the host's total memory, or 0 if it is unknown.
	HostMemoryBytes int64

	// The remaining fields are set by steps.

	Secrets *secret.Set
	// SecretsFile stores Secrets for the supervisor. It is empty if there are none.
	SecretsFile string
	Network     network.Attachment
	Runtime     supervisorapi.OCIRuntime
	// DefaultEnv precedes the environment of every container.
	DefaultEnv []pod.EnvVar
	// PodID identifies the pod to the host commands. It defaults to the pod's name.
	PodID string
	// SetupTasks start before the tasks of any container.
	SetupTasks []supervisorapi.TaskSpec
}

// Container is the state that the steps share for one container of a Run.
type Container struct {
	Spec *pod.Container
	// BaseTask has the fields of a task that do not depend on how the container is run.
	BaseTask supervisorapi.TaskSpec
	// Tasks is set by a TaskBuilder, which also sets HasTasks. The list may be empty.
	Tasks    []supervisorapi.TaskSpec
	HasTasks bool

	// Mounts, User, HomeDir and WithRootfs are used only for a container that has an image.
	Mounts  []volume.BindMount
	User    specs.User
	HomeDir string
	// WithRootfs calls its argument with the image's read-only tree, on a dedicated thread.
	WithRootfs func(func(root string) error) error

	// ExtraEnv follows the container's own environment.
	ExtraEnv []string
	// LogCommandEnv is passed to the log command. If ExportsEnv is set, the finish command gets the task's environment.
	LogCommandEnv []string
	ExportsEnv    bool
}

// SetTasks stores the container's tasks, so that no other TaskBuilder builds it.
func (c *Container) SetTasks(tasks ...supervisorapi.TaskSpec) {
	c.Tasks = tasks
	c.HasTasks = true
}

// ForEachContainer calls fn for each container that is selected and has no tasks yet, and adds its name to an error.
func (r *Run) ForEachContainer(isSelected func(pod.Container) bool, fn func(*Container) error) error {
	for _, container := range r.Containers {
		if container.HasTasks || !isSelected(*container.Spec) {
			continue
		}
		if err := fn(container); err != nil {
			return fmt.Errorf("container %s: %w", container.Spec.Name, err)
		}
	}
	return nil
}

// WriteBundleFile writes a file that any user of a container can read to BundleDir, and returns its path.
func (r *Run) WriteBundleFile(name string, content []byte) (string, error) {
	path := filepath.Join(r.BundleDir, name)
	return path, errors.Join(os.WriteFile(path, content, 0o644), os.Chmod(path, 0o644))
}

func (l *Launcher) newRun(id pod.RunID, instance *lifecycle.Instance, progress Progress) *Run {
	nodeName, _ := os.Hostname() // A host without a name yields an empty one.
	run := &Run{
		ID: id, Revision: &instance.Revision, IsRecovery: instance.IsRecovery(), Progress: progress, PodID: string(id.Pod),
		BundleDir: GetBundleDir(l.config.Paths, id), ScratchDir: l.getScratchDir(id), NodeName: nodeName, Hostname: nodeName,
	}
	run.HostMemoryBytes, _ = hostinfo.ReadMemory()
	spec := &instance.Spec
	if !spec.HostNetwork {
		hostname := cmp.Or(spec.Hostname, string(id.Pod))
		run.Hostname = hostname[:min(len(hostname), maxHostnameLength)]
	}
	for i := range spec.Containers {
		run.Containers = append(run.Containers, &Container{Spec: &spec.Containers[i], BaseTask: newBaseTask(spec, &spec.Containers[i])})
	}
	return run
}

func newBaseTask(spec *pod.Spec, container *pod.Container) supervisorapi.TaskSpec {
	task := supervisorapi.TaskSpec{
		Name: container.Name, Container: container.Name, Kind: supervisorapi.KindMain, TTY: container.TTY, Stdin: container.Stdin,
		RestartPolicy: cmp.Or(container.RestartPolicy, spec.RestartPolicy), MaxRestarts: spec.MaxRestarts, AtMostOnce: spec.Job,
		PostStart: container.PostStart, PreStop: container.PreStop, StopSignal: container.StopSignal,
	}
	switch container.Role {
	case pod.RoleInit:
		task.Kind = supervisorapi.KindInit
		if task.RestartPolicy == pod.RestartAlways {
			task.RestartPolicy = pod.RestartOnFailure
		}
	case pod.RoleSidecar:
		task.Kind = supervisorapi.KindSidecar
		task.RestartPolicy = pod.RestartAlways
		task.MaxRestarts = nil
		task.AtMostOnce = false
		task.WaitForStartupProbe = container.StartupProbe != nil
	case pod.RoleMain:
	}
	return task
}

// GetDownwardAPIValues returns the values of the fields that a manifest can reference. It needs Network.
func (r *Run) GetDownwardAPIValues() pod.DownwardAPIValues {
	uid := sha256.Sum256([]byte(r.NodeName + "/" + r.ID.String() + "/" + string(r.Revision.IntentHash)))
	return pod.DownwardAPIValues{
		pod.FieldPodName:    string(r.ID.Pod),
		pod.FieldNodeName:   r.NodeName,
		pod.FieldPodUID:     fmt.Sprintf("%x-%x-%x-%x-%x", uid[:4], uid[4:6], uid[6:8], uid[8:10], uid[10:16]),
		pod.FieldPodIP:      r.Network.Address.String(),
		pod.FieldHostIP:     r.Network.HostAddress.String(),
		pod.FieldHostCPUs:   strconv.Itoa(runtime.NumCPU()),
		pod.FieldHostMemory: strconv.FormatInt(r.HostMemoryBytes, 10),
	}
}

// ResolveContainer returns the command, environment and mounts of container with every reference expanded.
func (r *Run) ResolveContainer(container *pod.Container) (pod.ResolvedContainer, error) {
	resolved := r.expandContainer(container, r.Secrets.Lookup)
	if resolved.ExpansionLimitExceeded {
		return resolved, errdefs.Permanent(fmt.Errorf("$(VAR) expands to more than %d MiB", pod.MaxExpansionBytes>>20))
	}
	for _, entry := range resolved.Env {
		if name, value, _ := strings.Cut(entry, "="); strings.ContainsRune(value, 0) {
			return resolved, fmt.Errorf("environment variable %s contains a NUL byte; mount the value as a file", name)
		}
	}
	return resolved, nil
}

func (r *Run) expandContainer(container *pod.Container, lookupSecret pod.SecretLookup) pod.ResolvedContainer {
	withDefaults := *container
	withDefaults.Env = slices.Concat(r.DefaultEnv, container.Env)
	return withDefaults.Resolve(r.GetDownwardAPIValues(), lookupSecret)
}

// ArgumentContainsSecret reports whether $(VAR) expansion put a secret into argument, an element of container's argv.
func (r *Run) ArgumentContainsSecret(container *pod.Container, argument string) bool {
	if !container.ExpandVariables || r.Secrets.Redact(argument) == argument {
		return false
	}
	withSecrets := r.expandContainer(container, r.Secrets.Lookup)
	withoutSecrets := r.expandContainer(container, nil)
	index := slices.Index(slices.Concat(withSecrets.Command, withSecrets.Args), argument)
	return index >= 0 && slices.Concat(withoutSecrets.Command, withoutSecrets.Args)[index] != argument
}
