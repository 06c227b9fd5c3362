package embedded

import (
	"slices"
	"strings"

	"berth/internal/pod"
)

const secretScheme = "berth-secret://"

// FormatSecretReference returns the scalar that stands for the value of reference.
func FormatSecretReference(reference pod.SecretRef) string {
	if reference.Key == "" {
		return secretScheme + reference.Name
	}
	return secretScheme + reference.Name + "#" + reference.Key
}

// ParseSecretReference parses berth-secret://NAME#KEY. Without a key, it refers to the entire payload of the version that
// NAME selects, or else of the latest one. The name is not validated.
func ParseSecretReference(text string) (pod.SecretRef, bool) {
	remainder, ok := strings.CutPrefix(text, secretScheme)
	if !ok {
		return pod.SecretRef{}, false
	}
	name, key, _ := strings.Cut(remainder, "#")
	if key == "" {
		key = "latest"
		if index := strings.LastIndexAny(name, ":/"); index >= 0 && !strings.HasSuffix(name[:index], "/secrets") {
			key = name[index+1:]
		}
	}
	return pod.SecretRef{Name: name, Key: key}, true
}

// BindSecrets makes container read from Secret Manager each environment value, and each argument of its command, probes and
// lifecycle handlers, that is a secret reference.
func BindSecrets(container *pod.Container) {
	for i, variable := range container.Env {
		if reference, ok := ParseSecretReference(variable.Value); ok {
			container.Env[i] = pod.EnvVar{Name: variable.Name, Secret: &reference}
		}
	}
	arguments := slices.Concat(container.Command, container.Args)
	for _, probe := range []*pod.Probe{container.StartupProbe, container.ReadinessProbe, container.LivenessProbe} {
		if probe != nil {
			arguments = append(arguments, probe.Action.Exec...)
		}
	}
	if container.HealthCheck != nil {
		arguments = append(arguments, container.HealthCheck.Test...)
	}
	for _, handler := range []*pod.Action{container.PostStart, container.PreStop} {
		if handler != nil {
			arguments = append(arguments, handler.Exec...)
		}
	}
	for _, argument := range arguments {
		if reference, ok := ParseSecretReference(argument); ok {
			if container.SecretArguments == nil {
				container.SecretArguments = map[string]pod.SecretRef{}
			}
			container.SecretArguments[argument] = reference
		}
	}
}
