package konlet

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

func parseDeclaration(document yamlnode.Value) pod.Spec {
	spec := podfield.NewSpec(podfield.DefaultStopGracePeriod)
	spec.HostNetwork = true
	spec.Compat = pod.CompatOptions{
		OpenFirewall:          true,
		WaitForBoot:           true,
		BlockOnKonlet:         true,
		PreserveWritableLayer: true,
		DeferUpdates:          true,
		LogName:               "cos_containers",
	}
	declaration := document.Object(declarationSchema)
	podSpec := declaration.Get("spec").Object(specSchema)

	if policy := podSpec.Get("restartPolicy"); policy.IsSet() {
		spec.RestartPolicy = podfield.ParseRestartPolicy(policy)
		if spec.RestartPolicy == "" {
			policy.Errorf("must be Always, OnFailure or Never, not empty")
		}
	}
	spec.Job = spec.RestartPolicy == pod.RestartNever

	volumes := parseVolumes(podSpec.Get("volumes"))
	names := nameAllocator{}
	for _, item := range podfield.ListContainers(podSpec.Get("containers")) {
		spec.Containers = append(spec.Containers, parseContainer(item.Object(containerSchema), names, volumes))
	}
	spec.Volumes = volumes.listMounted()
	podfield.ApplyExtensionMetadata(&spec, declaration.Get("metadata"))
	return spec
}

func parseContainer(object yamlnode.Object, names nameAllocator, volumes *volumeSet) pod.Container {
	name := object.Get("name")
	container := pod.Container{
		Name:     names.allocateName(name.Text(), "container"),
		Image:    podfield.ParseImage(object.Get("image")),
		Command:  object.Get("command").TextList(),
		Args:     object.Get("args").TextList(),
		Env:      object.Get("env").ParseItems(parseEnvVar),
		TTY:      object.Get("tty").Bool(),
		Stdin:    object.Get("stdin").Bool(),
		Security: pod.Security{Privileged: object.Get("securityContext").Object(securitySchema).Get("privileged").Bool()},
		Mounts:   podfield.ParseMounts(object.Get("volumeMounts"), volumes.parseMount),
	}
	if cmp.Or(name.Text(), container.Name) != container.Name {
		name.Warnf("is a duplicate or is unsafe as a file name, so the container is named %s", container.Name)
	}
	// In Docker, an entrypoint of [""] clears the entrypoint of the image.
	if slices.Equal(container.Command, []string{""}) {
		container.Command = container.Args
		container.Args = nil
		if container.Command == nil {
			object.Get("command").Errorf("is empty, and there are no args to run in its place")
		}
	}
	return container
}

func parseEnvVar(item yamlnode.Value) pod.EnvVar {
	object := item.Object(envSchema)
	// Konlet passed NAME=VALUE to Docker as one string, so the name ends at its first "=".
	name, value, _ := strings.Cut(object.Get("name").Text()+"="+object.Get("value").Text(), "=")
	if name == "" {
		object.Get("name").Errorf("is required")
	}
	return pod.EnvVar{Name: name, Value: value}
}

// nameAllocator assigns names that are unique and safe as file names; konlet required neither. It maps each assigned
// name to the last numeric suffix that was tried for it.
type nameAllocator map[string]int

// allocateName returns requested if it is valid and unused, and otherwise fallback, with a numeric suffix if needed.
func (a nameAllocator) allocateName(requested, fallback string) string {
	name := requested
	if !podfield.IsValidName(name) || a[name] > 0 {
		name = fallback
	}
	for a[name] > 0 {
		a[fallback]++
		name = fallback + "-" + strconv.Itoa(a[fallback])
	}
	a[name] = 1
	return name
}
