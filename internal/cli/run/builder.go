package run

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"go.yaml.in/yaml/v4"

	"berth/internal/intent/manifest/podfield"
	"berth/internal/pod"
)

// podBuilder collects the manifest of a pod with one container.
type podBuilder struct {
	// isDeclaration selects a konlet declaration, which has only the fields that gcloud's flags set.
	isDeclaration bool
	metadata      objectMeta
	spec          podSpec
	container     container
	// maxRetries makes the manifest a Job, unless it is zero.
	maxRetries int
	// seededVolumes are the names of the volumes that start as a copy of the image's directory.
	seededVolumes []string
	warnings      []string
}

func newPodBuilder(isDeclaration bool) *podBuilder {
	builder := &podBuilder{isDeclaration: isDeclaration, metadata: objectMeta{Labels: map[text]text{}, Annotations: map[text]text{}}}
	builder.container.Resources = resources{Limits: map[text]text{}, Requests: map[text]text{}}
	return builder
}

func (b *podBuilder) addWarning(format string, args ...any) {
	b.warnings = append(b.warnings, fmt.Sprintf(format, args...))
}

// setImageAndName names the pod and its container name, or else after the last path element of image.
func (b *podBuilder) setImageAndName(image, name string) error {
	if _, err := pod.ParseName(name); err != nil && name != "" {
		return fmt.Errorf("--name: %w", err)
	}
	repository, _, _ := strings.Cut(image, "@")
	defaultName, _, _ := strings.Cut(path.Base(repository), ":")
	if !podfield.IsValidName(defaultName) {
		defaultName = "app" // The parser reports the invalid reference.
	}
	b.metadata.Name = text(cmp.Or(name, defaultName))
	b.container.Name = b.metadata.Name
	b.container.Image = text(image)
	return nil
}

// escapeReferences returns the text that $(VAR) expansion converts to literal. A konlet declaration has no expansion.
func (b *podBuilder) escapeReferences(literal string) text {
	if b.isDeclaration {
		return text(literal)
	}
	var escaped strings.Builder
	for i := range len(literal) {
		if strings.HasPrefix(literal[i:], "$(") || strings.HasPrefix(literal[i:], "$$") {
			escaped.WriteByte('$')
		}
		escaped.WriteByte(literal[i])
	}
	return text(escaped.String())
}

func (b *podBuilder) appendArgs(args []string) {
	for _, arg := range args {
		b.container.Args = append(b.container.Args, b.escapeReferences(arg))
	}
}

// setVariable replaces an earlier variable of the same name, so that the manifest does not retain its value.
func (b *podBuilder) setVariable(variable envVar) {
	if i := slices.IndexFunc(b.container.Env, func(existing envVar) bool { return existing.Name == variable.Name }); i >= 0 {
		b.container.Env[i] = variable
		return
	}
	b.container.Env = append(b.container.Env, variable)
}

func (b *podBuilder) setLiteralVariable(name, value string) {
	b.setVariable(envVar{Name: text(name), Value: new(b.escapeReferences(value))})
}

// addMount mounts source, and returns the name of its volume. Mounts of one source share a volume, except for a tmpfs.
func (b *podBuilder) addMount(source volume, mount volumeMount) (string, error) {
	if !path.IsAbs(string(mount.MountPath)) {
		return "", fmt.Errorf("the container's path %q must be absolute", mount.MountPath)
	}
	index := slices.IndexFunc(b.spec.Volumes, func(existing volume) bool {
		existing.Name = ""
		return existing == source && source.EmptyDir.Medium == ""
	})
	if index < 0 {
		index = len(b.spec.Volumes)
		source.Name = b.allocateVolumeName(string(mount.MountPath))
		b.spec.Volumes = append(b.spec.Volumes, source)
	}
	mount.Name = b.spec.Volumes[index].Name
	b.container.VolumeMounts = append(b.container.VolumeMounts, mount)
	return mount.Name, nil
}

// allocateVolumeName returns an unused name that is derived from mountPath, such as var-lib-data.
func (b *podBuilder) allocateVolumeName(mountPath string) string {
	const maxStemLength = 50
	isSeparator := func(char rune) bool { return (char < 'a' || char > 'z') && (char < '0' || char > '9') }
	stem := cmp.Or(strings.Join(strings.FieldsFunc(strings.ToLower(mountPath), isSeparator), "-"), "volume")
	stem = strings.TrimSuffix(stem[:min(len(stem), maxStemLength)], "-")
	name := stem
	for suffix := 2; slices.ContainsFunc(b.spec.Volumes, func(existing volume) bool { return existing.Name == name }); suffix++ {
		name = stem + "-" + strconv.Itoa(suffix)
	}
	return name
}

var getSecretNamePattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)(^|_)(PASSWORD|PASSWD|SECRET|TOKEN|API_?KEY|SECRET_KEY|ACCESS_KEY|PRIVATE_KEY)$`)
})

func (b *podBuilder) warnOfInlineSecrets() {
	caveat := ""
	if b.isDeclaration {
		caveat = ", which deploys a separate Pod in place of a konlet declaration, so run `berth delete container` first if that is deployed"
	}
	for _, variable := range b.container.Env {
		if variable.Value != nil && *variable.Value != "" && getSecretNamePattern().MatchString(string(variable.Name)) {
			b.addWarning("the value of %s goes into the manifest, which every process on the VM can read; "+
				"store it in Secret Manager and use --secret-env %[1]s=SECRET%s", variable.Name, caveat)
		}
	}
}

// encodeManifest completes the manifest and returns it as YAML.
func (b *podBuilder) encodeManifest() (string, error) {
	b.warnOfInlineSecrets()
	if len(b.seededVolumes) > 0 {
		b.metadata.Annotations[podfield.AnnotationSeedVolumes] = text(strings.Join(b.seededVolumes, ","))
	}
	b.spec.Containers = []container{b.container}
	var root any = document{APIVersion: "v1", Kind: "Pod", Metadata: b.metadata, Spec: b.spec}
	switch {
	case b.isDeclaration:
		root = document{Spec: b.spec}
	case b.maxRetries > 0:
		template := document{Metadata: objectMeta{Labels: b.metadata.Labels, Annotations: b.metadata.Annotations}, Spec: b.spec}
		job := jobSpec{BackoffLimit: b.maxRetries, Template: template}
		root = jobDocument{APIVersion: "batch/v1", Kind: "Job", Metadata: objectMeta{Name: b.metadata.Name}, Spec: job}
	}
	content, err := yaml.Dump(root, yaml.WithLineWidth(-1))
	if err != nil {
		return "", fmt.Errorf("encode the manifest, whose text must be UTF-8: %w", err)
	}
	return string(content), nil
}

// applyEach calls apply for each value of the flag flagName. Its error names the flag and the value.
func applyEach(flagName string, values []string, apply func(value string) error) error {
	for _, value := range values {
		if err := apply(value); err != nil {
			return fmt.Errorf("--%s %q: %w", flagName, value, err)
		}
	}
	return nil
}

// applyIfSet is applyEach for a flag that has at most one value.
func applyIfSet(flagName, value string, apply func(value string) error) error {
	if value == "" {
		return nil
	}
	return applyEach(flagName, []string{value}, apply)
}

func convertToTexts(values []string) []text {
	var texts []text
	for _, value := range values {
		texts = append(texts, text(value))
	}
	return texts
}
