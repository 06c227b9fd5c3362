// Package cfg parses Berth's INI config file into a Config.
//
// A file with any error is rejected. Unknown keys and invalid values are reported with their line numbers, because ignoring
// a misspelled key could disable a security setting. No error message contains a secret.
package cfg

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"github.com/docker/go-units"

	"berth/internal/resource/image"
	"berth/internal/resource/trust"
)

// Config is the agent's configuration. Sizes are in bytes. An empty string or list means that the key is not set.
type Config struct {
	// Path is the file that was read, or empty if there was none.
	Path      string
	Modules   Modules
	Runtime   Runtime
	Metadata  Metadata
	Registry  Registry
	Disk      Disk
	Logs      Logs
	Hooks     Hooks
	Trust     trust.Options
	Artifacts Artifacts
	Network   Network
	Consul    Consul
	Metrics   Metrics
}

// Modules enables the optional modules.
type Modules struct{ Logs, Prune, Status, Consul bool }

// Runtime configures the OCI runtime.
type Runtime struct{ Path, SeccompDirectory string }

// Metadata configures the use of the metadata server.
type Metadata struct {
	// BootTimeout is how long to wait for the first metadata snapshot before starting the last good revisions.
	BootTimeout time.Duration
}

// Registry configures image pulls.
type Registry struct {
	PlainHTTP []string
	// Mirrors is nil for the default, and empty for none.
	Mirrors []image.Mirror
}

// Disk limits the disk space of images and artifacts.
type Disk struct{ ImageCap, ArtifactCap, MinFree int64 }

// Logs configures the handling of pod output.
type Logs struct {
	// MaxSize limits the total size of one container's log files.
	MaxSize int64
	// Command is a program and its arguments. CommandExempt names the pods that do not use it.
	Command, CommandExempt []string
}

// Hooks configures the lifecycle hooks.
type Hooks struct {
	Directory string
	// Required names the files in Directory whose failure stops a deploy.
	Required []string
	Timeout  time.Duration
	// FinishCommand is a program and its arguments.
	FinishCommand []string
}

// Artifacts configures the discovery of artifacts.
type Artifacts struct{ Registry string }

// Network configures pod networks and the health endpoint.
type Network struct {
	// Range is the zero Prefix if the key is not set.
	Range         netip.Prefix
	HealthAddress string
	DrainTime     time.Duration
}

// Consul configures Consul as a source of pods. It is used only if Address is set.
type Consul struct{ Address, Node, Token, TokenFile, CAFile, CertFile, KeyFile string }

// Metrics configures the Prometheus endpoint.
type Metrics struct {
	Enabled bool
	Address string
}

// Default returns the configuration that applies without a config file.
func Default() Config {
	return Config{
		Modules:  Modules{Logs: true, Prune: true, Status: true, Consul: true},
		Runtime:  Runtime{SeccompDirectory: filepath.Join(configDir(), "seccomp")},
		Metadata: Metadata{BootTimeout: 10 * time.Second},
		Disk:     Disk{ImageCap: 10 * units.GiB, ArtifactCap: 10 * units.GiB, MinFree: 512 * units.MiB},
		Logs:     Logs{MaxSize: 50 * units.MiB},
		Hooks:    Hooks{Timeout: 2 * time.Minute},
		Network:  Network{DrainTime: 15 * time.Second},
		Metrics:  Metrics{Address: "127.0.0.1:9477"},
	}
}

const maxFileSize = units.MiB

// Load reads the file at path, which must exist. If path is empty, it reads the installed agent's --config or else the
// platform's default file, which is optional.
func Load(path string) (Config, error) {
	if path == "" {
		path = ReadInstalled().Config
	}
	if path == "" {
		return loadFirst(defaultPaths())
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return Config{}, err
	}
	file, err := os.Open(path)
	if err != nil {
		return Config{}, fmt.Errorf("read the config: %w", err)
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if err != nil {
		return Config{}, fmt.Errorf("read the config: %w", err)
	}
	if len(data) > maxFileSize {
		return Config{}, fmt.Errorf("%s: the config file exceeds the size limit of 1 MiB", path)
	}
	return parseFile(path, data)
}

func loadFirst(paths []string) (Config, error) {
	for _, path := range paths {
		// Use Lstat, so that a dangling symlink is an error and does not select the defaults, which have no keyring.
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
			return Load(path)
		}
	}
	return Default(), nil
}
