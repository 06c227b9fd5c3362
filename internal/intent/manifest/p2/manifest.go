package p2

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

const (
	defaultGracePeriod = time.Hour
	statusCheckPeriod  = 5 * time.Second
	statusCheckTimeout = 5 * time.Second
)

var (
	// userPattern allows any first character, because run_as defaults to the id.
	userPattern = yamlnode.NewPattern(`^[A-Za-z0-9_.@\\$-]+$`)
	sizePattern = yamlnode.NewPattern(`^(\d+\.?\d*|\.\d+) *([KMGT]?)B?$`)
)

func parseManifest(manifest yamlnode.Object) pod.Spec {
	spec := podfield.NewSpec(cmp.Or(manifest.Get("termination_grace_period").Seconds(), defaultGracePeriod))
	spec.HostNetwork = true

	id := podfield.ParseName(manifest.Get("id"))
	runAs := manifest.Get("run_as").Match(userPattern, "a valid user name")
	spec.Policy.HasExplicitRunAs = runAs != ""
	spec.Home = &pod.Home{
		ID:        id,
		RunAs:     cmp.Or(runAs, id),
		Config:    encodeConfig(manifest.Get("config")),
		ReadOnly:  manifest.Get("readonly").Bool(),
		Resources: parseCgroup(manifest.Get("resource_limits").Object(limitsSchema).Get("cgroup")),
	}

	registry := podfield.ParseLocation(manifest.Get("artifact_registry"))
	launchables := manifest.Get("launchables")
	entries := launchables.Entries()
	if len(entries) == 0 {
		launchables.Errorf("needs at least one launchable")
	}
	for _, entry := range podfield.LimitContainers(launchables, entries) {
		spec.Containers = append(spec.Containers, parseLaunchable(entry, spec.Home.RunAs, registry))
	}

	serviceIndex := slices.IndexFunc(spec.Containers, func(container pod.Container) bool { return container.RestartPolicy == "" })
	if serviceIndex < 0 {
		spec.RestartPolicy = pod.RestartNever
		spec.Job = true
		for i := range spec.Containers {
			spec.Containers[i].RestartPolicy = ""
		}
	}
	// The status check applies to the whole pod, so it is attached to the first long-running launchable.
	statusProbe := parseStatusCheck(manifest)
	if spec.Containers != nil {
		spec.Containers[max(serviceIndex, 0)].ReadinessProbe = statusProbe
	}
	podfield.ApplyExtensionMetadata(&spec, manifest.Get("metadata"))
	return spec
}

// encodeConfig returns config as YAML with sorted keys and no aliases, which has one meaning in YAML 1.1 and 1.2.
func encodeConfig(config yamlnode.Value) string {
	if !config.ExpectMap() {
		return "{}\n"
	}
	var output strings.Builder
	encoder := yaml.NewEncoder(&output)
	encoder.SetIndent(2)
	if err := encoder.Encode(config.Untyped()); err != nil {
		config.Errorf("cannot be written as YAML: %s", yamlnode.Quote(err.Error()))
	}
	return output.String()
}

func parseCgroup(value yamlnode.Value) pod.Resources {
	cgroup := value.Object(cgroupSchema)
	return pod.Resources{CPULimit: int64(cgroup.Get("cpus").NonNegativeInt()) * 1000, MemoryLimit: parseSize(cgroup.Get("memory"))}
}

// parseSize returns a size, such as 512M or 1.5gb, in bytes. Every unit is a power of 1024.
func parseSize(value yamlnode.Value) int64 {
	if !value.IsSet() {
		return 0
	}
	text := value.Text()
	match := sizePattern().FindStringSubmatch(strings.ToUpper(strings.TrimSpace(text)))
	if match == nil || len(text) > podfield.MaxAmountLength {
		value.Errorf("%s is not a size, such as 512M or 2G", yamlnode.Quote(text))
		return 0
	}
	return podfield.ScaleAmount(value, match[1], match[2], 1)
}

// parseStatusCheck returns the status check as a probe, or nil if it has no port. As in p2, both thresholds are 1.
func parseStatusCheck(manifest yamlnode.Object) *pod.Probe {
	status := manifest.Get("status").Object(statusSchema)
	// Both fields are read first, so that each is validated.
	legacyPlainHTTP := manifest.Get("status_http").Bool()
	plainHTTP := status.Get("http").Bool()
	action := &pod.HTTPAction{
		TLS:         !legacyPlainHTTP && !plainHTTP,
		Port:        cmp.Or(podfield.ParseOptionalPort(manifest.Get("status_port")), podfield.ParseOptionalPort(status.Get("port"))),
		Path:        podfield.ParseRequestPath(status.Get("path"), "/_status"),
		StatusCheck: true,
	}
	if status.Get("localhost_only").Bool() {
		action.Host = "localhost"
	}
	if action.Port == 0 {
		return nil
	}
	return &pod.Probe{
		Action:           pod.Action{HTTP: action},
		Period:           statusCheckPeriod,
		Timeout:          statusCheckTimeout,
		SuccessThreshold: 1,
		FailureThreshold: 1,
	}
}
