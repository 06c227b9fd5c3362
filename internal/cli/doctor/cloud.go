package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"berth/internal/cfg"
	"berth/internal/intent"
	"berth/internal/metadata"
	"berth/internal/pod"
)

const metadataCheck = "metadata"

// checkCloud checks the metadata keys, guest attributes and access scopes. It also reports whether the instance has
// konlet's declaration key.
func checkCloud(ctx context.Context, client *metadata.Client, config cfg.Config) (results []Result, hasKonletKey bool) {
	if !client.IsAvailable() {
		if config.Consul.Address != "" {
			return []Result{newPassResult(metadataCheck, "not on Compute Engine; pods come from Consul")}, false
		}
		const remediation = "Set [consul] address, or run pods on this machine with 'berth dev'."
		return []Result{newWarningResult(metadataCheck, metadata.ErrNoServer.Error(), remediation)}, false
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	instance, instanceErr := readAttributes(ctx, client, metadata.ScopeInstance)
	project, projectErr := readAttributes(ctx, client, metadata.ScopeProject)
	if err := cmp.Or(instanceErr, projectErr); err != nil {
		const remediation = "Try again in a few seconds. If the error persists, check the route and\n" +
			"the firewall rules to the metadata server, and " + metadata.HostEnv + "."
		return []Result{newErrorResult(metadataCheck, err.Error(), remediation)}, false
	}
	effective := map[string]string{}
	maps.Copy(effective, project)
	maps.Copy(effective, instance)
	_, hasKonletKey = instance[pod.KeyKonletDeclaration]
	detail := fmt.Sprintf("pod keys: %d on the instance, %d on the project", countPodKeys(instance), countPodKeys(project))
	return slices.Concat(
		[]Result{newPassResult(metadataCheck, detail)},
		checkIgnoredKeys(pod.SourceInstance, instance),
		checkIgnoredKeys(pod.SourceProject, project),
		[]Result{checkGuestAttributes(effective[metadata.KeyGuestAttributes]), checkScopes(ctx, client)},
	), hasKonletKey
}

// readAttributes starts a watch of scope and returns its first snapshot or its first error, without retrying.
func readAttributes(ctx context.Context, client *metadata.Client, scope metadata.Scope) (map[string]string, error) {
	ctx, stopWatch := context.WithCancel(ctx)
	defer stopWatch()
	var attributes map[string]string
	readErr := fmt.Errorf("the metadata server did not respond within %v", checkTimeout)
	onSnapshot := func(snapshot map[string]string) {
		attributes = snapshot
		readErr = nil
		stopWatch()
	}
	onError := func(err error) {
		readErr = err
		stopWatch()
	}
	if err := client.Watch(ctx, scope, onSnapshot, onError); err != nil {
		return nil, err
	}
	return attributes, readErr
}

func countPodKeys(attributes map[string]string) int {
	count := 0
	for key := range attributes {
		if kind := pod.ClassifyKey(key).Kind; kind.HoldsManifest() || kind == pod.KeyKindApplication {
			count++
		}
	}
	return count
}

func checkIgnoredKeys(source pod.Source, attributes map[string]string) []Result {
	var results []Result
	for _, key := range slices.Sorted(maps.Keys(attributes)) {
		if reason := intent.DiagnoseKey(source, key); reason != "" {
			detail := fmt.Sprintf("%s key %s is ignored: %s", source, key, reason)
			results = append(results, newWarningResult(metadataCheck, detail, "Rename the key, or remove it."))
		}
	}
	return results
}

// checkGuestAttributes checks only the value of enable-guest-attributes, because a request would count against the VM's
// quota of 10 per minute.
func checkGuestAttributes(setting string) Result {
	const check = "guest attributes"
	if enabled, err := metadata.ParseBool(setting); err != nil || !enabled {
		return newWarningResult(check, "disabled, so the status cannot be read from outside the VM",
			"gcloud compute instances add-metadata VM --metadata "+metadata.KeyGuestAttributes+"=TRUE")
	}
	return newPassResult(check, metadata.KeyGuestAttributes+" is set")
}

func checkScopes(ctx context.Context, client *metadata.Client) Result {
	const (
		check       = "scopes"
		remediation = "Stop the VM, then run:\ngcloud compute instances set-service-account VM --service-account ACCOUNT --scopes cloud-platform"
	)
	scopes, err := client.ListScopes(ctx)
	if errors.Is(err, metadata.ErrNoServiceAccount) {
		return newWarningResult(check, "no service account, so private images, Cloud Logging and Secret Manager are unavailable", remediation)
	} else if err != nil {
		return newWarningResult(check, err.Error(), "Try again in a few seconds.")
	}
	hasAnyScope := func(names ...string) bool {
		return slices.ContainsFunc(scopes, func(scope string) bool {
			return slices.Contains(names, strings.TrimPrefix(scope, "https://www.googleapis.com/auth/"))
		})
	}
	if hasAnyScope("cloud-platform") {
		return newPassResult(check, "cloud-platform")
	}
	var deniedServices []string
	if !hasAnyScope("devstorage.read_only", "devstorage.read_write", "devstorage.full_control", "cloud-platform.read-only") {
		deniedServices = append(deniedServices, "Artifact Registry", "Cloud Storage")
	}
	if !hasAnyScope("logging.write", "logging.admin") {
		deniedServices = append(deniedServices, "Cloud Logging")
	}
	deniedServices = append(deniedServices, "Secret Manager")
	return newWarningResult(check, "the VM's scopes do not allow "+strings.Join(deniedServices, ", "), remediation)
}
