package run

import (
	"strings"

	"go.yaml.in/yaml/v4"
)

// text is a string from the user. It is encoded so that every YAML parser reads it back unchanged.
type text string

// MarshalYAML implements yaml.Marshaler. Text with other characters than printable ASCII is double-quoted, because a
// block scalar cannot represent all of it, and would pass control characters to the terminal.
func (t text) MarshalYAML() (any, error) {
	if t == "<<" || strings.ContainsFunc(string(t), func(char rune) bool { return char < ' ' || char > '~' }) {
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Style: yaml.DoubleQuotedStyle, Value: string(t)}, nil
	}
	return string(t), nil
}

// account is the ID or the name of a user or a group.
type account string

// MarshalYAML implements yaml.Marshaler. An ID is encoded as an integer.
func (a account) MarshalYAML() (any, error) {
	if id, isID := parseID(string(a)); isID {
		return id, nil
	}
	return text(a).MarshalYAML()
}

// The types below are the part of the Kubernetes schema that the flags can express. A konlet declaration uses a subset.

type document struct {
	APIVersion string     `yaml:"apiVersion,omitempty"`
	Kind       string     `yaml:"kind,omitempty"`
	Metadata   objectMeta `yaml:"metadata,omitempty"`
	Spec       podSpec    `yaml:"spec"`
}

type jobDocument struct {
	APIVersion string     `yaml:"apiVersion"`
	Kind       string     `yaml:"kind"`
	Metadata   objectMeta `yaml:"metadata"`
	Spec       jobSpec    `yaml:"spec"`
}

type jobSpec struct {
	BackoffLimit int      `yaml:"backoffLimit"`
	Template     document `yaml:"template"`
}

type objectMeta struct {
	Name        text          `yaml:"name,omitempty"`
	Labels      map[text]text `yaml:"labels,omitempty"`
	Annotations map[text]text `yaml:"annotations,omitempty"`
}

type podSpec struct {
	RestartPolicy         string             `yaml:"restartPolicy,omitempty"`
	GracePeriodSeconds    *int               `yaml:"terminationGracePeriodSeconds,omitempty"`
	HostNetwork           bool               `yaml:"hostNetwork,omitempty"`
	HostPID               bool               `yaml:"hostPID,omitempty"`
	HostIPC               bool               `yaml:"hostIPC,omitempty"`
	ShareProcessNamespace bool               `yaml:"shareProcessNamespace,omitempty"`
	Hostname              text               `yaml:"hostname,omitempty"`
	HostAliases           []hostAlias        `yaml:"hostAliases,omitempty"`
	DNSPolicy             string             `yaml:"dnsPolicy,omitempty"`
	DNSConfig             dnsConfig          `yaml:"dnsConfig,omitempty"`
	SecurityContext       podSecurityContext `yaml:"securityContext,omitempty"`
	Containers            []container        `yaml:"containers"`
	Volumes               []volume           `yaml:"volumes,omitempty"`
}

type hostAlias struct {
	IP        text   `yaml:"ip"`
	Hostnames []text `yaml:"hostnames"`
}

type dnsConfig struct {
	Nameservers []text      `yaml:"nameservers,omitempty"`
	Searches    []text      `yaml:"searches,omitempty"`
	Options     []nameValue `yaml:"options,omitempty"`
}

type nameValue struct {
	Name  text `yaml:"name"`
	Value text `yaml:"value,omitempty"`
}

type podSecurityContext struct {
	SupplementalGroups []uint32    `yaml:"supplementalGroups,omitempty"`
	Sysctls            []nameValue `yaml:"sysctls,omitempty"`
}

type container struct {
	Name            text            `yaml:"name"`
	Image           text            `yaml:"image"`
	ImagePullPolicy string          `yaml:"imagePullPolicy,omitempty"`
	Command         []text          `yaml:"command,omitempty"`
	Args            []text          `yaml:"args,omitempty"`
	WorkingDir      text            `yaml:"workingDir,omitempty"`
	Stdin           bool            `yaml:"stdin,omitempty"`
	TTY             bool            `yaml:"tty,omitempty"`
	Env             []envVar        `yaml:"env,omitempty"`
	Ports           []port          `yaml:"ports,omitempty"`
	Resources       resources       `yaml:"resources,omitempty"`
	SecurityContext securityContext `yaml:"securityContext,omitempty"`
	ReadinessProbe  *probe          `yaml:"readinessProbe,omitempty"`
	Lifecycle       lifecycle       `yaml:"lifecycle,omitempty"`
	VolumeMounts    []volumeMount   `yaml:"volumeMounts,omitempty"`
}

type envVar struct {
	Name      text         `yaml:"name"`
	Value     *text        `yaml:"value,omitempty"`
	ValueFrom envVarSource `yaml:"valueFrom,omitempty"`
}

type envVarSource struct {
	SecretKeyRef secretKeyRef `yaml:"secretKeyRef,omitempty"`
}

type secretKeyRef struct {
	Name text `yaml:"name"`
	Key  text `yaml:"key"`
}

type port struct {
	ContainerPort int    `yaml:"containerPort"`
	HostPort      int    `yaml:"hostPort,omitempty"`
	HostIP        text   `yaml:"hostIP,omitempty"`
	Protocol      string `yaml:"protocol,omitempty"`
}

type resources struct {
	Limits   map[text]text `yaml:"limits,omitempty"`
	Requests map[text]text `yaml:"requests,omitempty"`
}

type securityContext struct {
	Privileged               bool         `yaml:"privileged,omitempty"`
	RunAsUser                account      `yaml:"runAsUser,omitempty"`
	RunAsGroup               account      `yaml:"runAsGroup,omitempty"`
	ReadOnlyRootFilesystem   bool         `yaml:"readOnlyRootFilesystem,omitempty"`
	AllowPrivilegeEscalation *bool        `yaml:"allowPrivilegeEscalation,omitempty"`
	Capabilities             capabilities `yaml:"capabilities,omitempty"`
	SeccompProfile           profile      `yaml:"seccompProfile,omitempty"`
	AppArmorProfile          profile      `yaml:"appArmorProfile,omitempty"`
}

type capabilities struct {
	Add  []text `yaml:"add,omitempty"`
	Drop []text `yaml:"drop,omitempty"`
}

type profile struct {
	Type             string `yaml:"type"`
	LocalhostProfile text   `yaml:"localhostProfile,omitempty"`
}

type probe struct {
	Exec             execAction `yaml:"exec"`
	PeriodSeconds    int        `yaml:"periodSeconds"`
	TimeoutSeconds   int        `yaml:"timeoutSeconds"`
	FailureThreshold int        `yaml:"failureThreshold"`
}

type execAction struct {
	Command []text `yaml:"command"`
}

type lifecycle struct {
	StopSignal text `yaml:"stopSignal,omitempty"`
}

type volumeMount struct {
	Name             string `yaml:"name"`
	MountPath        text   `yaml:"mountPath"`
	SubPath          text   `yaml:"subPath,omitempty"`
	ReadOnly         bool   `yaml:"readOnly,omitempty"`
	MountPropagation string `yaml:"mountPropagation,omitempty"`
}

// volume is comparable, so that two mounts of one source can share it. Exactly one source is not zero.
type volume struct {
	Name     string         `yaml:"name"`
	HostPath hostPathSource `yaml:"hostPath,omitempty"`
	EmptyDir emptyDirSource `yaml:"emptyDir,omitempty"`
	Claim    claimSource    `yaml:"persistentVolumeClaim,omitempty"`
	Disk     diskSource     `yaml:"gcePersistentDisk,omitempty"`
}

type hostPathSource struct {
	Path text   `yaml:"path"`
	Type string `yaml:"type,omitempty"`
}

type emptyDirSource struct {
	Medium    string `yaml:"medium"`
	SizeLimit text   `yaml:"sizeLimit,omitempty"`
}

type claimSource struct {
	ClaimName text `yaml:"claimName"`
}

type diskSource struct {
	PDName    text `yaml:"pdName"`
	Partition int  `yaml:"partition,omitempty"`
}
