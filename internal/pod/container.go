package pod

import "time"

// Container is an image or an artifact, and the configuration for running it.
type Container struct {
	// Name is unique in the pod and safe as a file name.
	Name string `json:"name"`
	Role Role   `json:"role,omitempty"`
	// RestartPolicy overrides the pod's policy for a main container.
	RestartPolicy RestartPolicy `json:"restart,omitempty"`

	// Exactly one of Image and Artifact is set.
	Image      string      `json:"image,omitempty"`
	PullPolicy PullPolicy  `json:"pull,omitempty"`
	Artifact   *Artifact   `json:"artifact,omitempty"`
	Launchable *Launchable `json:"launchable,omitempty"`
	// Platform, such as "linux/amd64", must be one that the VM runs without emulation. Empty accepts any VM.
	Platform string `json:"platform,omitempty"`

	Command    []string `json:"command,omitempty"`
	Args       []string `json:"args,omitempty"`
	WorkingDir string   `json:"workingDir,omitempty"`
	// Env is ordered: a later entry overrides an earlier one with the same name.
	Env []EnvVar `json:"env,omitempty"`
	// SecretArguments maps a whole argument of Command, Args, a probe or a lifecycle handler to the secret that replaces it.
	SecretArguments map[string]SecretRef `json:"secretArgs,omitempty"`
	// ExpandVariables enables $(VAR) in Command, Args and Env. Expansion happens at launch, when secrets are available.
	ExpandVariables bool `json:"expand,omitempty"`
	TTY             bool `json:"tty,omitempty"`
	Stdin           bool `json:"stdin,omitempty"`

	Ports     []Port    `json:"ports,omitempty"`
	Mounts    []Mount   `json:"mounts,omitempty"`
	Resources Resources `json:"resources,omitzero"`
	Security  Security  `json:"security,omitzero"`
	// Devices are CDI names, such as "nvidia.com/gpu=0".
	Devices     []string     `json:"devices,omitempty"`
	HostDevices []HostDevice `json:"hostDevices,omitempty"`
	Tmpfs       []TmpfsMount `json:"tmpfs,omitempty"`
	Limits      Limits       `json:"limits,omitzero"`
	// MaxLogBytes limits the size of the container's log. Zero means the limit in the VM's config.
	MaxLogBytes int64 `json:"logBytes,omitempty"`

	// HealthCheck overrides the image's HEALTHCHECK. A ReadinessProbe replaces both.
	HealthCheck *HealthCheck `json:"healthCheck,omitempty"`

	StartupProbe   *Probe  `json:"startup,omitempty"`
	ReadinessProbe *Probe  `json:"readiness,omitempty"`
	LivenessProbe  *Probe  `json:"liveness,omitempty"`
	PostStart      *Action `json:"postStart,omitempty"`
	PreStop        *Action `json:"preStop,omitempty"`
	// StopSignal, such as "SIGQUIT", overrides the stop signal of the image.
	StopSignal string `json:"stopSignal,omitempty"`

	// TerminationMessagePath is the file to which the container writes why it exits. Empty means DefaultTerminationMessagePath.
	TerminationMessagePath string `json:"terminationPath,omitempty"`
	// TerminationMessageFromLogs uses the last output of a container that fails and leaves that file empty.
	TerminationMessageFromLogs bool `json:"terminationFromLogs,omitempty"`
}

// DefaultTerminationMessagePath is the default of Container.TerminationMessagePath.
const DefaultTerminationMessagePath = "/dev/termination-log"

// Role determines when a container starts and stops relative to the others.
type Role string

// An init container must exit successfully before the next container starts. A sidecar starts in the same sequence,
// keeps running, and stops after the main containers.
const (
	RoleMain    Role = ""
	RoleInit    Role = "init"
	RoleSidecar Role = "sidecar"
)

// PullPolicy selects when an image tag is resolved at the registry.
type PullPolicy string

// PullAlways, the default, resolves the tag for each new revision, boot and explicit restart.
const (
	PullAlways       PullPolicy = ""
	PullIfNotPresent PullPolicy = "IfNotPresent"
	PullNever        PullPolicy = "Never"
)

// EnvVar is one environment variable. If Secret has no Key, it is one variable per key of the secret, prefixed with Name.
type EnvVar struct {
	Name  string `json:"name"`
	Value string `json:"value,omitempty"`
	// NoExpand excludes Value from $(VAR) expansion, for example because it comes from a ConfigMap.
	NoExpand bool       `json:"verbatim,omitempty"`
	FieldRef FieldRef   `json:"field,omitempty"`
	Secret   *SecretRef `json:"secret,omitempty"`
	// Divisor applies to FieldRef. See DownwardAPIValues.Lookup.
	Divisor int64 `json:"divisor,omitempty"`
}

// FieldRef identifies a downward API value that is known only at launch.
type FieldRef string

// The downward API fields.
const (
	FieldPodName    FieldRef = "podName"
	FieldPodUID     FieldRef = "podUID"
	FieldPodIP      FieldRef = "podIP"
	FieldHostIP     FieldRef = "hostIP"
	FieldNodeName   FieldRef = "nodeName"
	FieldHostCPUs   FieldRef = "hostCPUs"
	FieldHostMemory FieldRef = "hostMemory"
)

// SecretRef references a secret in Secret Manager and optionally one of its keys, as written in the manifest.
type SecretRef struct {
	Name     string `json:"name"`
	Key      string `json:"key,omitempty"`
	Optional bool   `json:"optional,omitempty"`
}

// Port is a port on which a container listens. It is published unless HostPort is zero.
type Port struct {
	Protocol      Protocol `json:"protocol"`
	ContainerPort uint16   `json:"containerPort"`
	HostPort      uint16   `json:"hostPort,omitempty"`
	HostIP        string   `json:"hostIP,omitempty"`
}

// Protocol is a transport protocol.
type Protocol string

// The protocols.
const (
	TCP Protocol = "tcp"
	UDP Protocol = "udp"
)

// Resources are requests and limits. CPU is in millicores and memory in bytes. Zero means unset.
type Resources struct {
	CPURequest    int64 `json:"cpuRequest,omitempty"`
	CPULimit      int64 `json:"cpuLimit,omitempty"`
	MemoryRequest int64 `json:"memoryRequest,omitempty"`
	MemoryLimit   int64 `json:"memoryLimit,omitempty"`
}

// Security is the effective security context of a container, including the settings inherited from the pod.
type Security struct {
	Privileged bool `json:"privileged,omitempty"`
	// HostUser is the host account whose UID and GIDs the processes use.
	HostUser     string   `json:"hostUser,omitempty"`
	UID          *uint32  `json:"uid,omitempty"`
	GID          *uint32  `json:"gid,omitempty"`
	Groups       []uint32 `json:"groups,omitempty"`
	RunAsNonRoot bool     `json:"nonRoot,omitempty"`
	// UserName and GroupName are resolved in the image's /etc/passwd and /etc/group. UID and GID have precedence.
	UserName  string `json:"userName,omitempty"`
	GroupName string `json:"groupName,omitempty"`
	// GroupNames are supplementary groups in addition to Groups, resolved in the image's /etc/group.
	GroupNames []string `json:"groupNames,omitempty"`
	// AddCaps and DropCaps contain names such as "CAP_NET_ADMIN", or "ALL".
	AddCaps           []string `json:"addCaps,omitempty"`
	DropCaps          []string `json:"dropCaps,omitempty"`
	ReadOnlyRoot      bool     `json:"readOnlyRoot,omitempty"`
	NoNewPrivileges   bool     `json:"noNewPrivileges,omitempty"`
	SeccompUnconfined bool     `json:"unconfined,omitempty"`
	// SeccompProfile replaces the default profile. It is a path relative to the host's seccomp directory.
	SeccompProfile string `json:"seccompProfile,omitempty"`
	// StrictGroups omits the groups that the image's /etc/group gives the user.
	StrictGroups bool `json:"strictGroups,omitempty"`
	// AppArmorProfile is AppArmorUnconfined or the name of a profile that the host has loaded. Empty means Berth's default.
	AppArmorProfile string `json:"appArmorProfile,omitempty"`
}

// AppArmorUnconfined is the Security.AppArmorProfile that applies no profile.
const AppArmorUnconfined = "unconfined"

// Probe is a periodic health check.
type Probe struct {
	Action           Action        `json:"action"`
	InitialDelay     time.Duration `json:"initialDelay,omitempty"`
	Period           time.Duration `json:"period"`
	Timeout          time.Duration `json:"timeout"`
	SuccessThreshold int           `json:"successThreshold"`
	FailureThreshold int           `json:"failureThreshold"`
	// StopGracePeriod replaces the pod's when a failure of this probe stops the container. Zero means the pod's.
	StopGracePeriod time.Duration `json:"stopGrace,omitempty"`
	// StartPeriod and StartInterval are set only for an image's HEALTHCHECK.
	StartPeriod   time.Duration `json:"startPeriod,omitempty"`
	StartInterval time.Duration `json:"startInterval,omitempty"`
}

// Action is the operation of a probe or a lifecycle handler. Exactly one field is set. Named ports are already resolved.
type Action struct {
	Exec  []string      `json:"exec,omitempty"`
	HTTP  *HTTPAction   `json:"http,omitempty"`
	TCP   *TCPAction    `json:"tcp,omitempty"`
	GRPC  *GRPCAction   `json:"grpc,omitempty"`
	Sleep time.Duration `json:"sleep,omitempty"`
}

// HTTPAction is an HTTP request. An empty Host means the address of the pod.
type HTTPAction struct {
	TLS     bool     `json:"tls,omitempty"`
	Host    string   `json:"host,omitempty"`
	Port    uint16   `json:"port"`
	Path    string   `json:"path"`
	Headers []Header `json:"headers,omitempty"`
	// StatusCheck selects the semantics of a p2 status check. Use Method, FollowsCrossHostRedirects and IsSuccess instead
	// of reading it.
	StatusCheck bool `json:"statusCheck,omitempty"`
}

// Method returns the HTTP method of the request.
func (a *HTTPAction) Method() string {
	if a.StatusCheck {
		return "HEAD"
	}
	return "GET"
}

// FollowsCrossHostRedirects reports whether a redirect to another host is followed. If not, the redirect is the final
// response. A redirect to the same host is always followed.
func (a *HTTPAction) FollowsCrossHostRedirects() bool { return a.StatusCheck }

// IsSuccess reports whether a final response with statusCode counts as success.
func (a *HTTPAction) IsSuccess(statusCode int) bool {
	if a.StatusCheck {
		return statusCode >= 200 && statusCode < 300
	}
	return statusCode >= 200 && statusCode < 400
}

// Header is one HTTP header.
type Header struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// TCPAction is a connection attempt.
type TCPAction struct {
	Host string `json:"host,omitempty"`
	Port uint16 `json:"port"`
}

// GRPCAction is a call of the standard gRPC health service.
type GRPCAction struct {
	Port    uint16 `json:"port"`
	Service string `json:"service,omitempty"`
}
