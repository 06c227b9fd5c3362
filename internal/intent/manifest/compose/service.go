package compose

import (
	"math"
	"slices"
	"strings"
	"time"

	"berth/internal/intent/manifest/compose/embedded"
	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

// defaultStopGracePeriod is Docker's.
const defaultStopGracePeriod = 10 * time.Second

// service holds the state for converting one service or job.
type service struct {
	project *project
	name    string
	// fields has extends and interpolation applied.
	fields            yamlnode.Object
	deploy, extension yamlnode.Object

	spec pod.Spec
	// main is the service's container. completeSpec adds it to spec.
	main   pod.Container
	mounts []mountRequest
	// restartField is the field that determines spec.RestartPolicy.
	restartField yamlnode.Value
	// dependencyFields has the field that names each pod of spec.Policy.DependsOn.
	dependencyFields map[pod.Name]yamlnode.Value
}

func newService(p *project, name string, definition yamlnode.Value, schema *yamlnode.Schema) *service {
	fields := definition.Object(schema)
	s := &service{
		project:          p,
		name:             name,
		fields:           fields,
		deploy:           parseObject(fields.Get("deploy"), deploySchema),
		extension:        fields.Get(embedded.KeyExtension).Object(serviceExtensionSchema),
		spec:             podfield.NewSpec(defaultStopGracePeriod),
		dependencyFields: map[pod.Name]yamlnode.Value{},
	}
	s.spec.Membership.Member = name
	s.spec.Compat = pod.CompatOptions{Compose: true, PreserveWritableLayer: true}
	if schema == jobSchema {
		fields.Get("triggers").Required()
	}
	return s
}

func (s *service) getPodName() pod.Name { return pod.FormatMemberName(s.project.application, s.name) }

// parseReplicaCount returns 0 or 1.
func (s *service) parseReplicaCount() int {
	count := 1
	scaleField, replicasField := s.fields.Get("scale"), s.deploy.Get("replicas")
	for _, field := range []yamlnode.Value{scaleField, replicasField} {
		if field.IsEmpty() {
			continue
		}
		count = field.NonNegativeInt()
		if count > 1 {
			field.Errorf("%d is not supported: a service is one pod; set it to 1, and add copies as services with extends and a shared alias", count)
		}
	}
	if !scaleField.IsEmpty() && !replicasField.IsEmpty() && scaleField.NonNegativeInt() != count {
		scaleField.Errorf("differs from deploy.replicas; remove one of them")
	}
	return min(count, 1)
}

// parseFields parses the fields that depend on no other service.
func (s *service) parseFields() {
	s.main = parseProcess(s.fields, s.name)
	s.main.TTY = s.fields.Get("tty").Bool()
	s.main.Stdin = s.fields.Get("stdin_open").Bool()
	s.main.StopSignal = parseStopSignal(s.fields.Get("stop_signal"))
	s.main.PostStart = parseHook(s.fields.Get("post_start"))
	s.main.PreStop = parseHook(s.fields.Get("pre_stop"))
	s.main.MaxLogBytes = parseLogging(parseObject(s.fields.Get("logging"), loggingSchema))
	if gracePeriod := s.fields.Get("stop_grace_period"); !gracePeriod.IsEmpty() {
		s.spec.StopGracePeriod = parseDuration(gracePeriod)
	}
	s.spec.Labels = convertToTextMap(parseKeyValues(s.fields.Get("labels")))

	s.parseImageOptions()
	s.parseRestartPolicy()
	s.parseJobSettings()
	s.parseHealthCheck()
	s.parseNetworks()
	s.parseNameResolution()
	s.parsePorts()
	s.parseNamespaces()
	s.parseSecurity()
	s.parseResources()
	s.parseMounts()
}

// completeSpec resolves the mounts, applies the annotations and returns the spec.
func (s *service) completeSpec() pod.Spec {
	sharedVolumeNames := s.resolveMounts()
	s.spec.Containers = append(s.parseInitContainers(), s.main)
	for i := range s.spec.Containers {
		embedded.BindSecrets(&s.spec.Containers[i])
	}
	for i := range s.spec.Membership.Networks {
		network := &s.spec.Membership.Networks[i]
		network.Hostnames = podfield.SortUnique(network.Hostnames)
	}
	if s.spec.Job && s.spec.RestartPolicy == pod.RestartAlways {
		s.restartField.Warnf("is treated as on-failure, because the service runs to completion")
		s.spec.RestartPolicy = pod.RestartOnFailure
	}
	s.applyExtension(sharedVolumeNames)
	return s.spec
}

// parseRestartPolicy parses restart and deploy.restart_policy, which has precedence.
func (s *service) parseRestartPolicy() {
	s.restartField = s.fields.Get("restart")
	name, countText, hasCount := strings.Cut(s.restartField.Text(), ":")
	maxRestarts := 0
	// YAML 1.1 encoders turn an unquoted no into false.
	if name == "false" {
		name = "no"
	}
	name = s.restartField.WithText(name).Enum("no", "always", "on-failure", "unless-stopped")
	if hasCount && name != "on-failure" {
		s.restartField.Errorf("only on-failure takes a number of restarts")
	} else if hasCount {
		maxRestarts = s.restartField.WithText(countText).NonNegativeInt()
	}
	policy := parseObject(s.deploy.Get("restart_policy"), restartPolicySchema)
	if condition := policy.Get("condition"); !condition.IsEmpty() {
		s.restartField = condition
		name = condition.Enum("none", "on-failure", "any", "no", "always", "unless-stopped")
	}
	if attempts := policy.Get("max_attempts"); attempts.IsSet() {
		maxRestarts = int(attempts.Int(0, math.MaxInt32))
		if name == "" && maxRestarts > 0 {
			name = "on-failure"
		} else if name != "on-failure" && maxRestarts > 0 {
			attempts.Warnf("ignored: it applies only to the condition on-failure")
		}
	}
	switch {
	case name == "on-failure":
		s.spec.RestartPolicy = pod.RestartOnFailure
		if maxRestarts > 0 {
			s.spec.MaxRestarts = &maxRestarts
		}
	case slices.Contains([]string{"always", "unless-stopped", "any"}, name):
		s.spec.RestartPolicy = pod.RestartAlways
	default:
		s.spec.RestartPolicy = pod.RestartNever
	}
}

// parseLogging returns the size limit of the container's log, or 0 for the default.
func parseLogging(logging yamlnode.Object) int64 {
	const message = "output goes to berth logs, and to Cloud Logging as the VM's config says"
	if driver := logging.Get("driver"); !slices.Contains([]string{"", "json-file", "local"}, driver.Text()) {
		driver.Warnf("ignored, with its options: %s", message)
		return 0
	}
	var fileBytes int64
	fileCount := int64(1)
	for _, option := range logging.Get("options").Entries() {
		switch {
		case option.Key == "max-size" && option.Text() != "-1":
			fileBytes = parseSize(option.Value)
		case option.Key == "max-file":
			fileCount = max(option.Int(1, math.MaxUint16), 1)
		default:
			option.Warnf("ignored: %s", message)
		}
	}
	return min(fileBytes, maxSizeBytes/fileCount) * fileCount
}
