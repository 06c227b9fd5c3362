package kube

import (
	"slices"

	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

func parseArtifact(artifact yamlnode.Object) *pod.Artifact {
	return &pod.Artifact{URL: podfield.ParseLocation(artifact.Get("url").Required()), SHA256: podfield.ParseSHA256(artifact.Get("sha256"))}
}

func rejectForArtifact(field yamlnode.Value, feature string) {
	field.Errorf("not supported: an artifact runs as a plain process, and cannot have %s", feature)
}

// validateArtifactContainer rejects the features that need a container runtime.
func validateArtifactContainer(object yamlnode.Object, container *pod.Container) {
	if container.Command == nil {
		object.Get("command").Errorf("is required: an artifact has no entry point of its own")
	}
	security := container.Security
	for _, feature := range []struct {
		key, description string
		isUsed           bool
	}{
		{"volumeMounts", "mounts", !object.Get("volumeMounts").IsEmpty()},
		{"tty", "a terminal", container.TTY},
		{"resources", "devices", container.Devices != nil},
		{"securityContext", "privileged", security.Privileged},
		{"securityContext", "capabilities", security.AddCaps != nil || security.DropCaps != nil},
		{"securityContext", "readOnlyRootFilesystem", security.ReadOnlyRoot},
		{"securityContext", "supplementalGroupsPolicy Strict with a named user", security.StrictGroups && security.HostUser != ""},
	} {
		if feature.isUsed {
			rejectForArtifact(object.Get(feature.key), feature.description)
		}
	}
}

// applyArtifactNetworking sets HostNetwork if the pod has an artifact, and then rejects host aliases, DNS settings and
// sysctls, which a plain process shares with the host.
func (b *specBuilder) applyArtifactNetworking(podSpec yamlnode.Object, containers []yamlnode.Object) {
	if !slices.ContainsFunc(b.spec.Containers, func(container pod.Container) bool { return container.Artifact != nil }) {
		return
	}
	for _, field := range []yamlnode.Value{podSpec.Get("hostAliases"), podSpec.Get("dnsConfig"), b.podSecurity.context.Get("sysctls")} {
		if !field.IsEmpty() {
			rejectForArtifact(field, "settings other than the VM's")
		}
	}
	if hostname := podSpec.Get("hostnameOverride").Or(podSpec.Get("hostname")); !hostname.IsEmpty() {
		hostname.Warnf("does not apply to an artifact, which has the VM's host name")
	}
	if b.spec.SharePID {
		rejectForArtifact(podSpec.Get("shareProcessNamespace"), "the PID namespace of the pod")
	}
	for _, container := range containers {
		if image := container.Get("image"); image.IsSet() && !b.spec.HostNetwork {
			image.Warnf("runs on the host's network, because the pod has an artifact")
		}
	}
	b.spec.HostNetwork = true
}
