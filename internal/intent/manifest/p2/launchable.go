package p2

import (
	"cmp"
	"time"

	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

const (
	defaultRestartTimeout = time.Minute
	maxVersionLength      = 128
)

var (
	// envFileNamePattern matches variable names that are safe as file names in the env directory.
	envFileNamePattern = yamlnode.NewPattern(`^[^./\\][^/\\]*$`)
	// versionPattern matches versions that are safe as part of a directory name.
	versionPattern = yamlnode.NewPattern(`^[^/\\\x00-\x1f\x7f]+$`)
)

func parseLaunchable(entry yamlnode.Entry, runAs, registry string) pod.Container {
	container := pod.Container{
		Name:       podfield.ValidateName(entry.Value, entry.Key),
		Security:   pod.Security{HostUser: runAs},
		Launchable: &pod.Launchable{},
	}
	// The pod home has one directory per launchable, next to these two.
	if entry.Key == "config" || entry.Key == "env" {
		entry.Errorf("this name is reserved for a directory in the pod's home")
	}
	var launchable yamlnode.Object
	switch entry.Peek("launchable_type").Required().SupportedEnum("use hoist or docker", []string{"hoist", "docker"}, "opencontainer") {
	case "hoist":
		launchable = entry.Object(hoistSchema)
		parseHoist(launchable, &container, registry)
	case "docker":
		launchable = entry.Object(dockerSchema)
		parseDocker(launchable, &container)
	default:
		return container
	}

	for _, variable := range launchable.Get("env").Entries() {
		if !podfield.EnvNamePattern().MatchString(variable.Key) || !envFileNamePattern().MatchString(variable.Key) {
			variable.Errorf(`is not a valid variable name: use printable ASCII other than "=", "/" and a leading "."`)
		}
		container.Env = append(container.Env, pod.EnvVar{Name: variable.Key, Value: variable.Text()})
	}
	container.Launchable.RestartTimeout = parseRestartTimeout(launchable.Get("restart_timeout"))
	if policy := launchable.Get("restart_policy"); cmp.Or(policy.Text(), "always") != "always" {
		container.RestartPolicy = pod.RestartNever
		if policy.Text() != "never" {
			policy.Warnf("%s is not always, so it means never, as it does to p2", yamlnode.Quote(policy.Text()))
		}
	}
	return container
}

func parseRestartTimeout(value yamlnode.Value) time.Duration {
	timeout, err := time.ParseDuration(value.Text())
	if err == nil && timeout >= 0 {
		return timeout.Truncate(time.Second)
	}
	if !value.IsEmpty() {
		value.Warnf("%s is not a duration such as 30s, so it means %s, as it does to p2", yamlnode.Quote(value.Text()), defaultRestartTimeout)
	}
	return defaultRestartTimeout
}

func parseHoist(launchable yamlnode.Object, container *pod.Container, registry string) {
	artifact := &pod.Artifact{
		URL:                podfield.ParseLocation(launchable.Get("location")),
		DigestURL:          podfield.ParseLocation(launchable.Get("digest_location")),
		DigestSignatureURL: podfield.ParseLocation(launchable.Get("digest_signature_location")),
	}
	version := launchable.Get("version").Object(versionSchema)
	if id := version.Get("id").LimitLength(maxVersionLength).Match(versionPattern, "a version with no slash"); id != "" {
		artifact.Version = &pod.ArtifactVersion{
			Registry: registry,
			Name:     cmp.Or(version.Get("artifact_name").Text(), container.Name),
			ID:       id,
			Tags:     version.Get("tags").TextMap(),
		}
	}
	if (artifact.URL == "") == (artifact.Version == nil) {
		launchable.Errorf("needs exactly one of location and version.id")
	}
	if artifact.DigestURL == "" && artifact.DigestSignatureURL != "" {
		launchable.Get("digest_location").Errorf("is required with digest_signature_location")
	}
	container.Artifact = artifact

	container.Launchable.NoHaltOnUpdate = launchable.Get("no_halt_on_update").Bool()
	container.Launchable.EntryPoints = launchable.Get("entry_points").ParseItems(func(item yamlnode.Value) string {
		return cmp.Or(podfield.ParseRelativePath(item.Required()), ".")
	})

	// For a hoist launchable, cgroup.memory is the soft limit, and the hard limit is twice that.
	container.Resources = parseCgroup(launchable.Get("cgroup"))
	container.Resources.MemoryRequest = container.Resources.MemoryLimit
	container.Resources.MemoryLimit *= 2
}

func parseDocker(launchable yamlnode.Object, container *pod.Container) {
	image := launchable.Get("image").Object(imageSchema)
	name := image.Get("name")
	container.Image = name.Required().Text()
	if checksum := podfield.ParseSHA256(image.Get("sha256").Required()); podfield.SHA256Pattern().MatchString(checksum) {
		container.Image = podfield.ValidateImage(name, container.Image+"@sha256:"+checksum)
	}
	container.Command = launchable.Get("entrypoint").TextList()
	container.Security.ReadOnlyRoot = true
	// Otherwise a setuid binary in the image could run as a user that the deploy policy did not grant.
	container.Security.NoNewPrivileges = true
	container.Resources = parseCgroup(launchable.Get("cgroup"))
	container.PostStart = parseHandler(launchable.Get("postStart"))
	container.PreStop = parseHandler(launchable.Get("preStop"))
}

func parseHandler(value yamlnode.Value) *pod.Action {
	if command := value.Object(handlerSchema).Get("exec").Object(execSchema).Get("command").TextList(); command != nil {
		return &pod.Action{Exec: command}
	}
	return nil
}
