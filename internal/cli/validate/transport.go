package validate

import (
	"errors"
	"fmt"
	"net/url"

	"berth/internal/cfg"
	"berth/internal/platform/httpclient"
	"berth/internal/pod"
)

// checkArtifactTransport returns an error for each unverified plain HTTP artifact that an agent with config would not
// download. A p2 manifest has no checksum field and relies on the VM's config, so a p2 launchable produces only a
// warning unless isVMConfig is true.
func checkArtifactTransport(containers []pod.Container, config cfg.Config, isVMConfig bool) (warnings []string, err error) {
	if config.Trust.RequiresArtifactSignature() {
		return nil, nil
	}
	const alternatives = "https, [trust] artifact_auth or [registry] plain_http"
	clients := httpclient.NewFactory(httpclient.Options{InsecureHosts: config.Registry.PlainHTTP})
	var errs []error
	for _, container := range containers {
		if container.Artifact == nil || container.Artifact.SHA256 != "" {
			continue
		}
		location, err := url.Parse(container.Artifact.URL)
		if err != nil || location.Scheme != "http" || clients.AllowsPlainHTTP(location.Host) {
			continue
		}
		if container.Launchable == nil {
			errs = append(errs, fmt.Errorf("container %s: plain HTTP from %s needs sha256, %s", container.Name, location.Host, alternatives))
			continue
		}
		message := fmt.Sprintf("launchable %s: plain HTTP from %s needs %s", container.Name, location.Host, alternatives)
		if isVMConfig {
			errs = append(errs, errors.New(message))
		} else {
			warnings = append(warnings, message)
		}
	}
	return warnings, errors.Join(errs...)
}
