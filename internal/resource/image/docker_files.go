package image

import (
	"os"
	"os/user"
	"path/filepath"
)

// UseDockerFiles sets the paths at which Docker keeps its logins, its mirrors and the certificates of registries.
func (o *Options) UseDockerFiles() {
	o.DaemonConfigPath = "/etc/docker/daemon.json"
	o.CertificatesDir = "/etc/docker/certs.d"
	if dir := os.Getenv("DOCKER_CONFIG"); dir != "" {
		o.DockerConfigPath = filepath.Join(dir, "config.json")
	} else if homeDir, err := os.UserHomeDir(); err == nil {
		o.DockerConfigPath = filepath.Join(homeDir, ".docker", "config.json")
	} else if account, err := user.Current(); err == nil { // systemd sets no HOME for a system service
		o.DockerConfigPath = filepath.Join(account.HomeDir, ".docker", "config.json")
	}
}
