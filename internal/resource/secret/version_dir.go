package secret

import (
	"context"
	"os"
	"path/filepath"
)

// FormatVersionFileName returns the name of the file that has version number of the secret id; see WithVersionDir.
func FormatVersionFileName(id, number string) string { return id + "." + number }

// WithVersionDir returns a Resolver that reads a version from its file in dir if that exists, and otherwise as r does. berth dev
// writes the secrets of a Compose project there. dir may be empty.
func (r *Resolver) WithVersionDir(dir string) *Resolver {
	return &Resolver{opts: r.opts, readVersion: func(ctx context.Context, version versionName) (payload, error) {
		if dir != "" {
			if data, err := os.ReadFile(filepath.Join(dir, FormatVersionFileName(version.secret, version.id))); err == nil {
				return payload{versionNumber: localVersion, data: string(data)}, nil
			}
		}
		return r.readVersion(ctx, version)
	}}
}
