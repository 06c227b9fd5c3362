package kube

import (
	"path"
	"slices"

	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

// parseContainersAndVolumes makes two passes over the containers, because a variable or a downward API file may
// reference the resources of any container, and mounts reference volumes.
func (b *specBuilder) parseContainersAndVolumes(podSpec yamlnode.Object) {
	initItems := podSpec.Get("initContainers").Items()
	items := podfield.LimitContainers(podSpec.Get("initContainers"), append(initItems, podfield.ListContainers(podSpec.Get("containers"))...))
	objects := make([]yamlnode.Object, len(items))
	for i, item := range items {
		objects[i] = item.Object(containerSchema)
		container := b.parseContainer(objects[i], i < len(initItems))
		if b.findContainer(container.Name) != nil {
			objects[i].Get("name").Errorf("another container is named %s", yamlnode.Quote(container.Name))
		}
		b.spec.Containers = append(b.spec.Containers, container)
	}
	b.applyArtifactNetworking(podSpec, objects)
	b.parsePodResources(podSpec.Get("resources").Object(resourcesSchema), objects)
	b.parseVolumes(podSpec.Get("volumes"))

	for i, object := range objects {
		container := &b.spec.Containers[i]
		container.Env = b.parseEnv(object, container)
		container.Mounts = podfield.ParseMounts(object.Get("volumeMounts"), b.parseMount)
		ports := b.parsePorts(object.Get("ports"), container)
		parseProbesAndLifecycle(object, container, ports)
		validateExpansion(object, container)
	}
}

// findContainer returns nil if no container has the name.
func (b *specBuilder) findContainer(name string) *pod.Container {
	if i := slices.IndexFunc(b.spec.Containers, func(container pod.Container) bool { return container.Name == name }); i >= 0 {
		return &b.spec.Containers[i]
	}
	return nil
}

// parseContainer parses the fields that depend on no other container or volume.
func (b *specBuilder) parseContainer(object yamlnode.Object, isInit bool) pod.Container {
	container := pod.Container{
		Name:            podfield.ParseName(object.Get("name")),
		Command:         object.Get("command").TextList(),
		Args:            object.Get("args").TextList(),
		WorkingDir:      object.Get("workingDir").Text(),
		ExpandVariables: true,
		TTY:             object.Get("tty").Bool(),
		Stdin:           object.Get("stdin").Bool(),
	}

	policyField := object.Get("restartPolicy")
	switch policy := podfield.ParseRestartPolicy(policyField); {
	case !isInit:
		if policy != b.spec.RestartPolicy {
			container.RestartPolicy = policy
		}
	case policy == "":
		container.Role = pod.RoleInit
	case policy == pod.RestartAlways:
		container.Role = pod.RoleSidecar
	default:
		policyField.Errorf("%s is not supported: an init container follows the pod's policy, or is a sidecar with Always", policy)
	}

	pullPolicy := object.Get("imagePullPolicy").Enum("Always", string(pod.PullIfNotPresent), string(pod.PullNever))
	if hostCgroups := object.Get("hostCgroupNamespace"); hostCgroups.Bool() {
		hostCgroups.Errorf("true is not supported: mount the hostPath /sys/fs/cgroup to see the VM's cgroups")
	}
	switch key, source := object.GetOneOf("image", "artifact"); key {
	case "image":
		container.Image = podfield.ParseImage(source)
		if pullPolicy != "Always" {
			container.PullPolicy = pod.PullPolicy(pullPolicy)
		}
		if container.WorkingDir != "" {
			container.WorkingDir = path.Join("/", container.WorkingDir)
		}
	case "artifact":
		container.Artifact = parseArtifact(source.Object(artifactSchema))
	}
	b.parseContainerResources(object.Get("resources").Object(resourcesSchema), &container)
	container.Security = b.parseContainerSecurity(object.Get("securityContext").Object(containerSecuritySchema), &container)
	parseTerminationMessage(object, &container)
	if container.Artifact != nil {
		validateArtifactContainer(object, &container)
	}
	return container
}

// parseTerminationMessage leaves the fields zero for the defaults, which kubectl prints for every container.
func parseTerminationMessage(object yamlnode.Object, container *pod.Container) {
	const artifactMessage = "ignored: an artifact has no termination message; its output is in berth logs"
	policyField := object.Get("terminationMessagePolicy")
	switch {
	case policyField.Enum("File", "FallbackToLogsOnError") != "FallbackToLogsOnError":
	case container.Artifact != nil:
		policyField.Warnf(artifactMessage)
	default:
		container.TerminationMessageFromLogs = true
	}
	pathField := object.Get("terminationMessagePath")
	if pathField.IsEmpty() {
		return
	}
	switch messagePath := podfield.CleanMountPath(pathField, pathField.Text()); {
	case messagePath == pod.DefaultTerminationMessagePath:
	case container.Artifact != nil:
		pathField.Warnf(artifactMessage)
	default:
		container.TerminationMessagePath = messagePath
	}
}

// validateExpansion expands $(VAR) with the values that are known before launch, and validates the result.
func validateExpansion(object yamlnode.Object, container *pod.Container) {
	resolved := container.Resolve(nil, nil)
	if resolved.ExpansionLimitExceeded {
		object.Errorf("$(VAR) references expand beyond the limit of %d MiB", pod.MaxExpansionBytes>>20)
	}
	for _, mount := range resolved.Mounts {
		if path.IsAbs(mount.SubPath) || podfield.HasParentSegment(mount.SubPath) {
			object.Get("volumeMounts").Errorf(`a subPathExpr expands to %s, which must be a relative path with no ".."`,
				yamlnode.Quote(mount.SubPath))
		}
	}
}
