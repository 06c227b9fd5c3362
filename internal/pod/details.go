package pod

// Details is the part of a pod's status that only the control socket reports. It does not count against the size limits of the
// guest attribute and of Consul.
type Details struct {
	// Address is that of the current run. It is the VM's address if HostNetwork is set.
	Address     string `json:"address,omitempty"`
	HostNetwork bool   `json:"hostNetwork,omitempty"`
	Ports       []Port `json:"ports,omitempty"`
	// Hostnames resolve to the pod.
	Hostnames []string      `json:"names,omitempty"`
	Mounts    []MountStatus `json:"volumes,omitempty"`
	DependsOn []Dependency  `json:"dependsOn,omitempty"`
}

// MountStatus describes one volume at one path of a container.
type MountStatus struct {
	// Volume is empty for VolumeKindImage, and Container is, too.
	Volume    string     `json:"name,omitempty"`
	Container string     `json:"container,omitempty"`
	Path      string     `json:"path"`
	Kind      VolumeKind `json:"kind"`
	// Source is the path of a VolumeKindHostPath, or the name of a VolumeKindDisk or a VolumeKindNamed.
	Source   string `json:"source,omitempty"`
	SubPath  string `json:"subPath,omitempty"`
	ReadOnly bool   `json:"readOnly,omitempty"`
}

// VolumeKind classifies the storage of a volume.
type VolumeKind string

// The volume kinds.
const (
	VolumeKindHostPath VolumeKind = "hostPath"
	VolumeKindEmptyDir VolumeKind = "emptyDir"
	VolumeKindMemory   VolumeKind = "memory"
	VolumeKindDisk     VolumeKind = "disk"
	VolumeKindFiles    VolumeKind = "files"
	VolumeKindNamed    VolumeKind = "named"
	VolumeKindImage    VolumeKind = "image"
)
