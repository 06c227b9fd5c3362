package gce

import (
	"os"
	"path/filepath"
)

func getDefaultGcloudConfigDir() string { return filepath.Join(os.Getenv("APPDATA"), "gcloud") }
