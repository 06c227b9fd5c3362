package kube

import (
	"strings"

	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

const (
	// appArmorAnnotationPrefix is followed by a container name. The annotation predates the field appArmorProfile.
	appArmorAnnotationPrefix = "container.apparmor.security.beta.kubernetes.io/"
)

// listAppArmorAnnotations returns the AppArmor annotations among annotations, indexed by container name.
func listAppArmorAnnotations(annotations []yamlnode.Entry) map[string]yamlnode.Value {
	byContainer := map[string]yamlnode.Value{}
	for _, entry := range annotations {
		if containerName, ok := strings.CutPrefix(entry.Key, appArmorAnnotationPrefix); ok {
			byContainer[containerName] = entry.Value
		}
	}
	return byContainer
}

// resolveAppArmorProfile returns the Security.AppArmorProfile of container. As in Kubernetes, containerField has
// precedence over the annotation, and that over the field of the pod.
func (b *specBuilder) resolveAppArmorProfile(containerField yamlnode.Value, container *pod.Container) string {
	annotation, isAnnotated := b.appArmorAnnotations[container.Name]
	var source yamlnode.Value
	var profile string
	switch podField := b.podSecurity.context.Get("appArmorProfile"); {
	case !containerField.IsEmpty():
		source = containerField
		profile = parseAppArmorField(source)
		if isAnnotated && parseAppArmorAnnotation(annotation) != profile {
			annotation.Errorf("differs from the appArmorProfile on line %d; remove one of them", source.Line())
		}
	case isAnnotated:
		source = annotation
		profile = parseAppArmorAnnotation(source)
	case !podField.IsEmpty():
		source = podField
		profile = parseAppArmorField(source)
	default:
		return ""
	}
	if container.Artifact == nil {
		return profile
	}
	if profile != pod.AppArmorUnconfined {
		rejectForArtifact(source, "an AppArmor profile")
	}
	return ""
}

func parseAppArmorField(value yamlnode.Value) string {
	if value.IsEmpty() {
		return ""
	}
	profile := value.Object(profileSchema)
	nameField := profile.Get("localhostProfile")
	profileType := profile.Get("type").Required().Enum("RuntimeDefault", "Unconfined", "Localhost")
	if profileType == "Localhost" {
		return podfield.ValidateProfileName(nameField, nameField.Required().Text())
	}
	if !nameField.IsEmpty() {
		nameField.Errorf("needs the type Localhost")
	}
	if profileType == "Unconfined" {
		return pod.AppArmorUnconfined
	}
	return ""
}

func parseAppArmorAnnotation(value yamlnode.Value) string {
	text := value.Text()
	switch name, isLocalhost := strings.CutPrefix(text, "localhost/"); {
	case isLocalhost:
		return podfield.ValidateProfileName(value, name)
	case text == "unconfined":
		return pod.AppArmorUnconfined
	case text != "" && text != "runtime/default":
		value.Errorf("must be runtime/default, unconfined or localhost/PROFILE, not %s", yamlnode.Quote(text))
	}
	return ""
}

// validateAppArmorTarget reports an annotation whose container does not exist. That is an error only if the
// annotation would have added confinement.
func (b *specBuilder) validateAppArmorTarget(annotation yamlnode.Entry) {
	containerName := strings.TrimPrefix(annotation.Key, appArmorAnnotationPrefix)
	switch {
	case b.findContainer(containerName) != nil:
	case parseAppArmorAnnotation(annotation.Value) == pod.AppArmorUnconfined:
		annotation.Warnf("ignored: no container is named %s", yamlnode.Quote(containerName))
	default:
		annotation.Errorf("no container is named %s", yamlnode.Quote(containerName))
	}
}
