//go:build !windows

package gce

import (
	"os"
	"path/filepath"
)

func getDefaultGcloudConfigDir() string { return filepath.Join(os.Getenv("HOME"), ".config", "gcloud") }
