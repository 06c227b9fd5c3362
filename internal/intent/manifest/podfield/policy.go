package podfield

import (
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"

	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

// Limits of the update policy.
const (
	MaxMinReady           = 24 * time.Hour
	MaxRollbackWindow     = 7 * 24 * time.Hour
	MinAutoUpdateInterval = time.Second
	MaxAutoUpdateInterval = 30 * 24 * time.Hour
	MaxSharedVolumes      = 64
	MaxDependencies       = 128

	// minRemoteAutoUpdateInterval is the shortest interval that causes no warning for a registry on another host.
	minRemoteAutoUpdateInterval = 30 * time.Second
	autoUpdateOff               = "off"
	// maxListedVolumes limits the volume names that an error lists.
	maxListedVolumes = 10
)

// FormatDuration is time.Duration.String without trailing zero units: 24h, not 24h0m0s.
func FormatDuration(duration time.Duration) string {
	text := duration.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

func parseBoundedDuration(value yamlnode.Value, maximum time.Duration) time.Duration {
	duration := value.Duration()
	if duration > maximum {
		value.Errorf("must be at most %s, not %s", FormatDuration(maximum), yamlnode.Quote(value.Text()))
	}
	return duration
}

func parseAutoUpdateInterval(value yamlnode.Value) time.Duration {
	text := value.Text()
	if text == autoUpdateOff {
		return 0
	}
	interval, err := time.ParseDuration(text)
	switch {
	case err != nil:
		value.Errorf("must be an interval with a unit, such as 5m, or %s, not %s", autoUpdateOff, yamlnode.Quote(text))
	case interval < MinAutoUpdateInterval:
		value.Errorf("must be %s or at least %s, not %s: each interval sends a request to the registry",
			autoUpdateOff, FormatDuration(MinAutoUpdateInterval), yamlnode.Quote(text))
	case interval > MaxAutoUpdateInterval:
		value.Errorf("must be at most %s, not %s", FormatDuration(MaxAutoUpdateInterval), yamlnode.Quote(text))
	}
	return interval
}

// parseTextList returns the items of a list, or of text with commas or line breaks between them. They are not trimmed.
func parseTextList(value yamlnode.Value) []string {
	if value.IsList() {
		return value.TextList()
	}
	return strings.FieldsFunc(value.Text(), func(char rune) bool { return char == ',' || char == '\n' })
}

// parseDependencies returns the pods that value lists, sorted and without duplicates.
func parseDependencies(value yamlnode.Value) []pod.Dependency {
	var names []string
	for _, item := range parseTextList(value) {
		if podName := strings.TrimSpace(item); podName != "" {
			names = append(names, ValidateName(value, podName))
		}
	}
	slices.Sort(names)
	names = slices.Compact(names)
	if len(names) > MaxDependencies {
		value.Errorf("has more than the limit of %d entries", MaxDependencies)
		return nil
	}
	var dependencies []pod.Dependency
	for _, podName := range names {
		dependencies = append(dependencies, pod.Dependency{Pod: pod.Name(podName)})
	}
	return dependencies
}

// GetDependsOnField returns the annotation that set Policy.DependsOn, which must not be empty.
func (p *AnnotationParser) GetDependsOnField() yamlnode.Value { return p.fields[annotationDependsOn] }

// parseVolumeList returns the names and clean paths in a list or in comma-separated text, sorted and without duplicates.
func parseVolumeList(value yamlnode.Value) []string {
	var shared []string
	for _, item := range parseTextList(value) {
		switch item = strings.TrimSpace(item); {
		case path.IsAbs(item):
			shared = append(shared, CleanMountPath(value, item))
		case item != "":
			shared = append(shared, item)
		}
	}
	slices.Sort(shared)
	shared = slices.Compact(shared)
	if len(shared) > MaxSharedVolumes {
		value.Errorf("has more than the limit of %d entries", MaxSharedVolumes)
		return nil
	}
	return shared
}

// ApplyMinReadySeconds applies the minReadySeconds of a controller. Call it after ApplyAnnotations. Stored manifests may
// have any value in this field, so an invalid one is a warning.
func (p *AnnotationParser) ApplyMinReadySeconds(spec *pod.Spec, field yamlnode.Value) {
	if !field.IsSet() {
		return
	}
	seconds, err := strconv.ParseInt(strings.TrimSuffix(field.PeekText(), ".0"), 0, 64)
	if err != nil || seconds < 0 {
		field.Warnf("ignored: it is not a non-negative integer")
		return
	}
	const maxSeconds = int64(MaxMinReady / time.Second)
	if seconds > maxSeconds {
		field.Warnf("is reduced to the limit of %d", maxSeconds)
	}
	minReady := time.Duration(min(seconds, maxSeconds)) * time.Second
	if annotated := spec.Policy.MinReady; annotated != nil && *annotated != minReady {
		field.Errorf("is %d, but %s on line %d is %s; remove one of them",
			seconds, annotationMinReady, p.fields[annotationMinReady].Line(), FormatDuration(*annotated))
	}
	spec.Policy.MinReady = &minReady
}

// ValidatePolicy checks the annotations against the containers and volumes of spec, which must be complete, and
// applies those that refer to a container or a volume.
func (p *AnnotationParser) ValidatePolicy(spec *pod.Spec) {
	p.applyRuntimeAnnotations(spec)
	if field, isPresent := p.fields[AnnotationSeedVolumes]; isPresent {
		applySeedVolumes(spec, field)
	}
	if spec.Policy.AutoUpdateInterval > 0 {
		validateAutoUpdate(spec, p.fields[annotationAutoUpdate])
	}
	for _, annotation := range []string{annotationMinReady, annotationRollbackWindow, annotationSharedVolumes} {
		if field, isPresent := p.fields[annotation]; isPresent && spec.Job {
			field.Warnf("has no effect: a job never overlaps and is never rolled back")
		}
	}
	for _, entry := range spec.Policy.SharedVolumes {
		if path.IsAbs(entry) {
			validateSharedPath(spec, p.fields[annotationSharedVolumes], entry)
		} else {
			validateSharedName(spec, p.fields[annotationSharedVolumes], entry)
		}
	}
}

func applySeedVolumes(spec *pod.Spec, field yamlnode.Value) {
	for _, volumeName := range parseVolumeList(field) {
		index := slices.IndexFunc(spec.Volumes, func(volume pod.Volume) bool { return volume.Name == volumeName && volume.NamedVolume != "" })
		if index < 0 {
			field.Errorf("no persistentVolumeClaim volume is named %s", yamlnode.Quote(volumeName))
			return
		}
		spec.Volumes[index].SeedFromImage = true
	}
}

func validateAutoUpdate(spec *pod.Spec, field yamlnode.Value) {
	tags := spec.ListFollowedTags()
	switch {
	case spec.Job:
		field.Errorf("not supported on a job, which runs once; remove it")
	case len(tags) == 0:
		field.Errorf("there is no tag to follow: every container has an artifact, an image digest or imagePullPolicy Never; " +
			"name an image by its tag, or remove the annotation")
	case spec.Policy.AutoUpdateInterval < minRemoteAutoUpdateInterval && slices.ContainsFunc(tags, isOnRemoteRegistry):
		field.Warnf("is less than %s: every VM sends a request for each tag at this interval, which may exceed the registry's rate limit",
			FormatDuration(minRemoteAutoUpdateInterval))
	}
}

func isOnRemoteRegistry(reference string) bool {
	parsed, err := name.ParseReference(reference)
	if err != nil {
		return false
	}
	registry := parsed.Context().RegistryStr()
	if address, err := netip.ParseAddrPort(registry); err == nil {
		return !address.Addr().IsLoopback()
	}
	host, _, _ := strings.Cut(registry, ":")
	return host != "localhost"
}

func validateSharedName(spec *pod.Spec, field yamlnode.Value, volumeName string) {
	volume, isDeclared := spec.FindVolume(volumeName)
	if isDeclared {
		if !volume.IsPersistent() {
			field.Warnf("%s has no effect: each run has its own copy of this volume", yamlnode.Quote(volumeName))
		}
		return
	}
	var names []string
	for _, declared := range spec.Volumes {
		names = append(names, declared.Name)
	}
	hint := yamlnode.FormatSuggestion(volumeName, names)
	if hint == "" && len(names) > 0 {
		hint = "; use " + yamlnode.JoinAlternatives(names[:min(len(names), maxListedVolumes)])
	}
	if hint == "" {
		hint = "; write an image's VOLUME as an absolute path"
	}
	field.Errorf("no volume is named %s%s", yamlnode.Quote(volumeName), hint)
}

// validateSharedPath warns about a path that was probably meant to name a declared volume. Whether an image has a VOLUME
// there is known only after the pull.
func validateSharedPath(spec *pod.Spec, field yamlnode.Value, sharedPath string) {
	for i := range spec.Containers {
		for _, mount := range spec.Containers[i].Mounts {
			volume, _ := spec.FindVolume(mount.Volume)
			isVolumePath := mount.Path == sharedPath || volume.HostPath != nil && volume.HostPath.Path == sharedPath
			if isVolumePath && volume.IsPersistent() && !slices.Contains(spec.Policy.SharedVolumes, volume.Name) {
				field.Warnf("the path %s shares only an image's VOLUME; to share the volume %s, list its name",
					yamlnode.Quote(sharedPath), yamlnode.Quote(volume.Name))
				return
			}
		}
	}
}
