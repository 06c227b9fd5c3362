// Package pod defines the pod model: the desired configuration (Spec), names and metadata keys, and the status and
// events that users see. It performs no I/O and imports no other package of Berth.
//
// The JSON encoding of Spec is a stored format. No key may be renamed or removed, and a field may be added only if its
// zero value preserves the previous behavior. See Spec.Hash for the effect of a change on stored hashes.
package pod

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// Spec is the configuration of one pod, independent of the manifest format. Defaults are already applied, so manifests
// that differ only in comments, layout or explicit defaults yield equal specs.
type Spec struct {
	// Containers are in start order: init containers and sidecars as listed, then the main containers.
	Containers []Container `json:"containers"`
	Volumes    []Volume    `json:"volumes,omitempty"`

	RestartPolicy RestartPolicy `json:"restart"`
	// Job is set for a pod that runs once per revision and boot.
	Job bool `json:"job,omitempty"`
	// OneShot is set with Job for a Compose service that runs again when it or a dependent changes, and not at a boot.
	OneShot bool `json:"oneShot,omitempty"`
	// Scheduled is set with Job for a CronJob, which runs only as Policy.Schedule says or on request.
	Scheduled bool `json:"scheduled,omitempty"`
	// MaxRestarts limits the restarts of a failing container. Nil means no limit.
	MaxRestarts *int `json:"maxRestarts,omitempty"`
	// MaxRuntime is the time after launch at which the pod is stopped and marked as failed. Zero means no limit.
	MaxRuntime time.Duration `json:"maxRuntime,omitempty"`
	// StopGracePeriod is the time from the start of a stop until the processes are killed.
	StopGracePeriod time.Duration `json:"stopGrace"`

	// HostNetwork is always set for a pod that has an artifact.
	HostNetwork bool              `json:"hostNetwork,omitempty"`
	HostPID     bool              `json:"hostPID,omitempty"`
	HostIPC     bool              `json:"hostIPC,omitempty"`
	Hostname    string            `json:"hostname,omitempty"`
	HostAliases []HostAlias       `json:"hostAliases,omitempty"`
	DNS         DNS               `json:"dns,omitzero"`
	Sysctls     map[string]string `json:"sysctls,omitempty"`
	FSGroup     *uint32           `json:"fsGroup,omitempty"`
	PullSecrets []SecretRef       `json:"pullSecrets,omitempty"`
	// SharePID puts all containers in one PID namespace. It excludes HostPID.
	SharePID bool `json:"sharePID,omitempty"`
	// ShmSize is the size of /dev/shm in bytes. Zero means 64 MiB. It has no effect with HostIPC.
	ShmSize int64 `json:"shmSize,omitempty"`
	// BlockMetadata denies a pod that has its own network the HTTP ports of the metadata server.
	BlockMetadata bool `json:"blockMetadata,omitempty"`
	// Resources apply to all containers together, in addition to each container's own.
	Resources Resources `json:"resources,omitzero"`

	// Annotations excludes the "berth/" annotations, which are parsed into Policy and StopGracePeriod.
	Labels       map[string]string `json:"labels,omitempty"`
	Annotations  map[string]string `json:"annotations,omitempty"`
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`

	// Membership is zero unless the pod belongs to an application.
	Membership Membership `json:"membership,omitzero"`

	Compat CompatOptions `json:"traits,omitzero"`
	Home   *Home         `json:"home,omitempty"`
	Policy Policy        `json:"policy"`
}

// Policy controls how a revision is deployed and removed. It does not affect the processes, so changing it restarts nothing.
type Policy struct {
	ReadyDeadline       time.Duration `json:"readyDeadline"`
	DeletionGracePeriod time.Duration `json:"deletionGrace"`
	// Rollback is nil unless the manifest sets it.
	Rollback   *bool      `json:"rollback,omitempty"`
	UpdateMode UpdateMode `json:"update,omitempty"`
	// MinReady and RollbackWindow are nil unless the manifest sets them. Use GetMinReady and GetRollbackWindow.
	MinReady       *time.Duration `json:"minReady,omitempty"`
	RollbackWindow *time.Duration `json:"rollbackWindow,omitempty"`
	// SharedVolumes lists the volume names and image VOLUME paths that two revisions may use at once, and that an older
	// revision may reopen.
	SharedVolumes []string `json:"sharedVolumes,omitempty"`
	// AutoUpdateInterval is how often image tags are resolved again. Zero disables that.
	AutoUpdateInterval time.Duration `json:"autoUpdate,omitempty"`
	// HasExplicitRunAs is set if a p2 manifest states Home.RunAs. Windows rejects a stated user, and ignores the default.
	HasExplicitRunAs bool `json:"explicitRunAs,omitempty"`
	// DependsOn delays each launch, and orders the stops at shutdown.
	DependsOn []Dependency `json:"dependsOn,omitempty"`
	Services  []Service    `json:"services,omitempty"`
	// Schedule is set if Spec.Scheduled is.
	Schedule *Schedule `json:"schedule,omitempty"`
}

// GetMinReady returns how long a run must be continuously ready before it is proven.
func (p Policy) GetMinReady() time.Duration { return *cmp.Or(p.MinReady, new(DefaultMinReady)) }

// GetRollbackWindow returns how long after its proof a revision is still rolled back if it fails repeatedly.
func (p Policy) GetRollbackWindow() time.Duration {
	return *cmp.Or(p.RollbackWindow, new(DefaultRollbackWindow))
}

// Defaults of Policy.
const (
	DefaultReadyDeadline       = 5 * time.Minute
	DefaultDeletionGracePeriod = 5 * time.Second
	DefaultMinReady            = 10 * time.Second
	DefaultRollbackWindow      = 10 * time.Minute
)

// UpdateMode selects whether the old and the new revision may run concurrently during an update.
type UpdateMode string

// The update modes. UpdateAuto overlaps only where that is known to be safe.
const (
	UpdateAuto     UpdateMode = ""
	UpdateOverlap  UpdateMode = "overlap"
	UpdateRecreate UpdateMode = "recreate"
)

// RestartPolicy selects the exits after which a container is restarted.
type RestartPolicy string

// The restart policies.
const (
	RestartAlways    RestartPolicy = "Always"
	RestartOnFailure RestartPolicy = "OnFailure"
	RestartNever     RestartPolicy = "Never"
)

// CompatOptions are behaviors that a manifest format implies and that have no manifest field.
type CompatOptions struct {
	// OpenFirewall accepts all inbound TCP, UDP and ICMP traffic on the host while the pod exists.
	OpenFirewall bool `json:"openFirewall,omitempty"`
	// WaitForBoot delays the launch until the filesystems in fstab are mounted and the startup script has exited.
	WaitForBoot bool `json:"awaitBoot,omitempty"`
	// BlockOnKonlet blocks the launch while konlet or one of its containers could run.
	BlockOnKonlet bool `json:"yieldToKonlet,omitempty"`
	// PreserveWritableLayer keeps the writable layer of a container across restarts, as Docker does.
	PreserveWritableLayer bool `json:"keepLayer,omitempty"`
	// DeferUpdates postpones an update of a completed pod until the next boot or explicit restart.
	DeferUpdates bool `json:"deferEdits,omitempty"`
	// Compose is set for a Compose service. Its health checks always act as readiness probes, and its containers have /.dockerenv.
	Compose bool `json:"compose,omitempty"`
	// LogName is the Cloud Logging log for the pod's output. Empty means Berth's default log.
	LogName string `json:"logName,omitempty"`
}

// EmulatesDocker reports whether containers get the files that Docker provides, such as /.dockerenv. This applies to
// konlet declarations, which are the only specs that set BlockOnKonlet. A stored field would change their spec hashes.
func (o CompatOptions) EmulatesDocker() bool { return o.BlockOnKonlet }

// HostGateway is the HostAlias.IP that stands for the address at which the pod reaches its VM.
const HostGateway = "host-gateway"

// HostAlias is one line of /etc/hosts.
type HostAlias struct {
	IP        string   `json:"ip"`
	Hostnames []string `json:"hostnames"`
}

// DNS extends the resolver settings of the host, or replaces them if Replace is set.
type DNS struct {
	Replace     bool     `json:"replace,omitempty"`
	Nameservers []string `json:"nameservers,omitempty"`
	Searches    []string `json:"searches,omitempty"`
	// Options are in resolv.conf syntax, such as "ndots:2".
	Options []string `json:"options,omitempty"`
}

// FindVolume returns the volume with the given name.
func (s *Spec) FindVolume(name string) (Volume, bool) {
	i := slices.IndexFunc(s.Volumes, func(volume Volume) bool { return volume.Name == name })
	if i < 0 {
		return Volume{}, false
	}
	return s.Volumes[i], true
}

// ListFollowedTags returns the distinct image references that berth/auto-update resolves, or nil if it is off.
func (s *Spec) ListFollowedTags() []string {
	var references []string
	for i := range s.Containers {
		if container := &s.Containers[i]; s.FollowsTag(container) && !slices.Contains(references, container.Image) {
			references = append(references, container.Image)
		}
	}
	return references
}

// FollowsTag reports whether berth/auto-update is on and applies to container: its image has no digest and may be pulled.
func (s *Spec) FollowsTag(container *Container) bool {
	hasTag := container.Image != "" && !strings.Contains(container.Image, "@")
	return s.Policy.AutoUpdateInterval > 0 && hasTag && container.PullPolicy != PullNever
}

// Ports returns the declared ports of all containers.
func (s *Spec) Ports() []Port {
	var ports []Port
	for i := range s.Containers {
		ports = append(ports, s.Containers[i].Ports...)
	}
	return ports
}
