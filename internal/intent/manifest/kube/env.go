package kube

import (
	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

func parseEnvName(value yamlnode.Value) string {
	return value.Match(podfield.EnvNamePattern, `a valid variable name: use printable ASCII other than "="`)
}

// parseEnv returns the variables of envFrom followed by those of env, so that the latter take precedence.
func (b *specBuilder) parseEnv(object yamlnode.Object, container *pod.Container) []pod.EnvVar {
	var env []pod.EnvVar
	for _, item := range object.Get("envFrom").Items() {
		env = append(env, b.parseEnvFrom(item.Object(envFromSchema))...)
	}
	for _, item := range object.Get("env").Items() {
		if variable, ok := b.parseEnvVar(item.Object(envSchema), container); ok {
			env = append(env, variable)
		}
	}
	return env
}

// parseEnvVar returns false for a variable that is omitted. See parseValueFrom.
func (b *specBuilder) parseEnvVar(object yamlnode.Object, container *pod.Container) (pod.EnvVar, bool) {
	variable := pod.EnvVar{Value: object.Get("value").Text()}
	isPresent := true
	if valueFrom := object.Get("valueFrom"); valueFrom.IsSet() {
		if variable.Value != "" {
			object.Errorf("has both value and valueFrom; keep one")
		}
		variable, isPresent = b.parseValueFrom(valueFrom.Object(valueFromSchema), container)
	}
	variable.Name = parseEnvName(object.Get("name").Required())
	return variable, isPresent
}

func (b *specBuilder) parseEnvFrom(envFrom yamlnode.Object) []pod.EnvVar {
	prefix := parseEnvName(envFrom.Get("prefix"))
	var env []pod.EnvVar
	switch sourceKey, source := envFrom.GetOneOf("configMapRef", "secretRef"); sourceKey {
	case "secretRef":
		reference := source.Object(objectRefSchema)
		env = append(env, pod.EnvVar{Name: prefix, Secret: parseSecretRef(reference, "name", "")})
	case "configMapRef":
		config := b.resolveConfigMap(source.Object(objectRefSchema))
		for _, key := range config.sortedKeys {
			item := config.items[key]
			if !b.addCopiedBytes(source, len(prefix)+len(key)+len(item.data)) {
				break
			}
			if !item.isBinary {
				env = append(env, pod.EnvVar{Name: prefix + key, Value: item.data, NoExpand: true})
			}
		}
	}
	return env
}

// parseValueFrom returns a variable without a name. It returns false if a ConfigMap key is missing, or if the copy
// limit is exceeded.
func (b *specBuilder) parseValueFrom(valueFrom yamlnode.Object, container *pod.Container) (pod.EnvVar, bool) {
	var value downwardValue
	switch sourceKey, source := valueFrom.GetOneOf("fieldRef", "resourceFieldRef", "configMapKeyRef", "secretKeyRef"); sourceKey {
	case "secretKeyRef":
		reference := source.Object(keyRefSchema)
		return pod.EnvVar{Secret: parseSecretRef(reference, "name", reference.Get("key").Required().Text())}, true
	case "configMapKeyRef":
		reference := source.Object(keyRefSchema)
		item, ok := b.resolveConfigMap(reference).findItem(reference.Get("key"), false)
		if !ok {
			return pod.EnvVar{}, false
		}
		value.text = item.data
	case "fieldRef":
		value = b.parseFieldRef(source, false)
	case "resourceFieldRef":
		value = b.parseResourceFieldRef(source, container)
	}
	variable := pod.EnvVar{Value: value.text, FieldRef: value.fieldRef, Divisor: value.divisor, NoExpand: value.fieldRef == ""}
	return variable, b.addCopiedBytes(valueFrom.Value, len(value.text))
}

// parseSecretRef parses an object with the fields nameKey and optional. An empty secretKey selects all keys.
func parseSecretRef(reference yamlnode.Object, nameKey, secretKey string) *pod.SecretRef {
	return &pod.SecretRef{Name: podfield.ParseSecretName(reference.Get(nameKey)), Key: secretKey, Optional: reference.Get("optional").Bool()}
}
