package pod

import (
	"io/fs"
	"path"
	"strings"
)

// Volume is storage that containers can mount. Exactly one source is set.
type Volume struct {
	Name     string    `json:"name"`
	HostPath *HostPath `json:"hostPath,omitempty"`
	EmptyDir *EmptyDir `json:"emptyDir,omitempty"`
	Disk     *Disk     `json:"disk,omitempty"`
	Files    *Files    `json:"files,omitempty"`
	// NamedVolume is the name of a directory that Berth keeps until it is pruned, like a Docker named volume.
	NamedVolume string `json:"named,omitempty"`
	// SeedFromImage makes a new NamedVolume a copy of the image's directory, as in Docker. A konlet declaration implies it.
	SeedFromImage bool `json:"seed,omitempty"`
	// Bind, if set, makes the volume one directory inside NamedVolume. See NewBindVolume.
	Bind *BindDirectory `json:"bind,omitempty"`
}

// IsPersistent reports whether the content of the volume outlives a run.
func (v Volume) IsPersistent() bool { return v.Disk != nil || v.HostPath != nil || v.NamedVolume != "" }

// BindDirectory is the source of a writable relative bind mount of a Compose file.
type BindDirectory struct {
	// Path is a clean, relative, slash-separated path without "..".
	Path string `json:"path"`
	// Files are the embedded contents, relative to Path. Each is written at the first launch, and again when its Data changes.
	Files []File `json:"files,omitempty"`
}

// NewBindVolume returns a volume with the given name for source, a path relative to the Compose file of application. The bind
// mounts of one application are directories of one named volume, so they nest as they do on a workstation.
func NewBindVolume(name string, application Name, source string, files []File) Volume {
	// A clean path has ".." only at its start.
	elements := strings.Split(path.Clean(source), "/")
	for i := 0; i < len(elements) && elements[i] == ".."; i++ {
		elements[i] = "%2E%2E"
	}
	return Volume{Name: name, NamedVolume: string(application) + "@project", Bind: &BindDirectory{Path: path.Join(elements...), Files: files}}
}

// NewFileBindVolume returns a volume whose files are mounted individually, with a SubPath, and are kept for application. They are
// outside the named volume of NewBindVolume, where an update of a parent directory could delete them.
func NewFileBindVolume(name string, application Name, files []File) Volume {
	return Volume{Name: name, NamedVolume: string(application) + "@files", Bind: &BindDirectory{Path: name, Files: files}}
}

// HostPath is a file or directory on the host.
type HostPath struct {
	Path string       `json:"path"`
	Type HostPathType `json:"type,omitempty"`
}

// HostPathType is the required file type of a host path.
type HostPathType string

// HostPathAny accepts any file type, and creates a directory if the path does not exist. HostPathExisting creates nothing.
const (
	HostPathAny               HostPathType = ""
	HostPathExisting          HostPathType = "Existing"
	HostPathDirectory         HostPathType = "Directory"
	HostPathDirectoryOrCreate HostPathType = "DirectoryOrCreate"
	HostPathFile              HostPathType = "File"
	HostPathFileOrCreate      HostPathType = "FileOrCreate"
	HostPathSocket            HostPathType = "Socket"
	HostPathCharDevice        HostPathType = "CharDevice"
	HostPathBlockDevice       HostPathType = "BlockDevice"
)

// EmptyDir is temporary storage with the lifetime of one run.
type EmptyDir struct {
	Memory    bool  `json:"memory,omitempty"`
	SizeLimit int64 `json:"sizeLimit,omitempty"`
	// MountAtKonletPath also bind-mounts a memory volume at the host path that konlet used.
	MountAtKonletPath bool `json:"konletPath,omitempty"`
}

// Disk is an attached persistent disk. Name is its device name. It is mounted read-write if any Mount is writable.
type Disk struct {
	Name      string `json:"name"`
	Partition int    `json:"partition,omitempty"`
	FSType    string `json:"fsType"`
}

// Files is an in-memory volume with content from ConfigMaps, secrets, the downward API and a Compose file's neighbors.
type Files struct {
	Items []File `json:"items,omitempty"`
	// Writable lets a Mount that is not ReadOnly modify the files. The changes last for one run.
	Writable bool `json:"writable,omitempty"`
}

// File is one file of a Files volume. If Secret has no Key, it is one file per key of the secret. If Mode has
// fs.ModeDir, it is a directory, which is needed only for an empty one or for its mode.
type File struct {
	Path     string      `json:"path,omitempty"`
	Mode     fs.FileMode `json:"mode"`
	Data     []byte      `json:"data,omitempty"`
	FieldRef FieldRef    `json:"field,omitempty"`
	Secret   *SecretRef  `json:"secret,omitempty"`
	// Divisor applies to FieldRef. See DownwardAPIValues.Lookup.
	Divisor int64 `json:"divisor,omitempty"`
	// UID and GID own the file. Spec.FSGroup has precedence over GID.
	UID uint32 `json:"uid,omitempty"`
	GID uint32 `json:"gid,omitempty"`
}

// Mount mounts a volume in a container.
type Mount struct {
	Volume   string `json:"volume"`
	Path     string `json:"path"`
	ReadOnly bool   `json:"readOnly,omitempty"`
	SubPath  string `json:"subPath,omitempty"`
	// NoCopy keeps this mount from seeding a volume that has SeedFromImage.
	NoCopy bool `json:"noCopy,omitempty"`
	// ExpandSubPath enables $(VAR) in SubPath.
	ExpandSubPath bool `json:"expandSubPath,omitempty"`
	// HostToContainerPropagation propagates later mounts on the host into the container (rslave).
	HostToContainerPropagation bool `json:"followHost,omitempty"`
}
