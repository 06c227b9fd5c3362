package pod

import "time"

// Artifact is an archive whose contents run as plain processes.
type Artifact struct {
	// Exactly one of URL and Version is set.
	URL     string           `json:"url,omitempty"`
	Version *ArtifactVersion `json:"version,omitempty"`
	// SHA256 is the checksum of the archive in lowercase hex, if the manifest has one.
	SHA256 string `json:"sha256,omitempty"`
	// DigestURL locates a list of the checksums of all unpacked files. DigestSignatureURL locates the signature of that list.
	DigestURL          string `json:"digestURL,omitempty"`
	DigestSignatureURL string `json:"digestSignatureURL,omitempty"`
}

// ArtifactVersion identifies an artifact in an artifact registry. An empty Registry means the one in the agent's
// configuration. The names of artifact directories depend on the JSON encoding of this struct, including its field order.
type ArtifactVersion struct {
	Registry string            `json:"registry,omitempty"`
	Name     string            `json:"name"`
	ID       string            `json:"id"`
	Tags     map[string]string `json:"tags,omitempty"`
}

// Home configures the p2 home directory, config files and environment of a pod.
type Home struct {
	// ID is the id field of the manifest. Several pods may have the same ID.
	ID    string `json:"id"`
	RunAs string `json:"runAs"`
	// Config is the config field of the manifest, as canonical YAML.
	Config    string    `json:"config,omitempty"`
	ReadOnly  bool      `json:"readOnly,omitempty"`
	Resources Resources `json:"resources,omitzero"`
}

// Launchable gives a container the p2 directory layout and scripts. With an Artifact, each entry point is one process.
type Launchable struct {
	// EntryPoints is empty for the default, bin/launch. Only the default entry point may be missing from the archive.
	EntryPoints []string `json:"entryPoints,omitempty"`
	// RestartTimeout is the time from the stop signal to the kill. Zero disables the kill.
	RestartTimeout time.Duration `json:"restartTimeout"`
	NoHaltOnUpdate bool          `json:"noHaltOnUpdate,omitempty"`
}
