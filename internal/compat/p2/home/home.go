// Package home maintains p2's directory layout for each pod, and describes the processes of its launchables.
//
// The pod's user may own its home, so the contents are untrusted: no read, write or chown follows a symlink out of the
// home. Prepare modifies nothing that another revision reads. Every operation can be repeated after a crash, and Activate
// does not depend on an earlier call. Calls for the same pod must not be concurrent.
package home

import (
	"context"
	"fmt"
	"path/filepath"
	"regexp"

	"berth/internal/platform/account"
	"berth/internal/pod"
)

const (
	configDir    = "config"
	envDir       = "env"
	mountsDir    = "docker_mounts.d"
	installsDir  = "installs"
	currentLink  = "current"
	lastLink     = "last"
	manifestFile = "current_manifest.yaml"
)

// Manager manages the homes of all pods, which are subdirectories of one directory.
type Manager struct{ dir string }

// New returns a Manager for dir, which must be an absolute path. It performs no I/O.
func New(dir string) *Manager { return &Manager{dir} }

// Revision is a pod's spec together with its installed artifacts.
type Revision struct {
	Name pod.Name
	Spec *pod.Spec
	// Manifest is the manifest text as delivered, including any signature.
	Manifest string
	// Installs has an entry for each launchable with an artifact, by container name.
	Installs map[string]Install
}

// Install is an unpacked artifact.
type Install struct{ Dir, Version string }

// Identity holds the identifiers and paths of a pod that hooks receive.
type Identity struct {
	ID        string
	UniqueKey string
	ReadOnly  bool
	// ConfigPath is empty for a pod that is not a p2 pod.
	Home, ConfigDir, ConfigPath, EnvDir string
}

// GetIdentity returns the Identity of the named pod. spec may be nil. It performs no I/O.
func (m *Manager) GetIdentity(name pod.Name, spec *pod.Spec) Identity {
	dir := m.homePath(name)
	id := Identity{ID: string(name), Home: dir, ConfigDir: filepath.Join(dir, configDir), EnvDir: filepath.Join(dir, envDir)}
	if spec != nil && spec.Home != nil {
		id.ID = spec.Home.ID
		id.ReadOnly = spec.Home.ReadOnly
		id.UniqueKey = extractUniqueKey(name)
		id.ConfigPath = filepath.Join(dir, configPathPrefix(spec)+configSuffix)
	}
	return id
}

func (m *Manager) homePath(name pod.Name) string { return filepath.Join(m.dir, string(name)) }

// extractUniqueKey returns the UUID at the end of name, or "" if there is none.
func extractUniqueKey(name pod.Name) string {
	return regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`).FindString(string(name))
}

// configPathPrefix returns the relative path of spec's config files, without their suffix. It depends on the spec hash, so
// equivalent manifests use the same files.
func configPathPrefix(spec *pod.Spec) string {
	return filepath.Join(configDir, fmt.Sprintf("%s_%s", spec.Home.ID, spec.Hash()))
}

// lookupHomeOwner returns the owner of a p2 pod's home and installs. It returns nil, which means the agent's user, for a
// read-only pod and for other manifest formats.
func lookupHomeOwner(ctx context.Context, spec *pod.Spec) (*account.Account, error) {
	if spec.Home == nil {
		return nil, nil
	}
	user, err := account.Lookup(ctx, spec.Home.RunAs)
	if err != nil || spec.Home.ReadOnly {
		return nil, err
	}
	return user, nil
}
