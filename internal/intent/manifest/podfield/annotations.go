package podfield

import (
	"slices"
	"strings"
	"time"

	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

const (
	annotationPrefix        = "berth/"
	annotationRollback      = "berth/rollback"
	annotationStopGrace     = "berth/stop-grace"
	annotationDeletionGrace = "berth/deletion-grace"
	annotationUpdate        = "berth/update"

	annotationMinReady       = "berth/min-ready"
	annotationRollbackWindow = "berth/rollback-window"
	annotationSharedVolumes  = "berth/shared-volumes"
	annotationAutoUpdate     = "berth/auto-update"
	annotationDependsOn      = "berth/depends-on"
)

// The annotations that commands write.
const (
	AnnotationReadyDeadline = "berth/ready-deadline"
	AnnotationSeedVolumes   = "berth/seed-volumes"
)

// ListAnnotations returns the names of Berth's annotations.
func ListAnnotations() []string {
	return append([]string{
		AnnotationReadyDeadline, annotationRollback, annotationStopGrace, annotationDeletionGrace, annotationUpdate,
		annotationMinReady, annotationRollbackWindow, annotationSharedVolumes, annotationAutoUpdate, AnnotationSeedVolumes,
		annotationDependsOn,
	}, listRuntimeAnnotations()...)
}

// AnnotationParser applies the annotations of one manifest. Its zero value is ready to use.
type AnnotationParser struct {
	// fields has the last occurrence of each annotation, for the errors that need the complete spec.
	fields map[string]yamlnode.Value
}

// ApplyAnnotations applies the "berth/" annotations to spec, and returns all others. A later call overrides an earlier one.
func (p *AnnotationParser) ApplyAnnotations(spec *pod.Spec, annotations yamlnode.Value) (others []yamlnode.Entry) {
	for _, entry := range annotations.Entries() {
		if strings.HasPrefix(strings.ToLower(entry.Key), annotationPrefix) {
			p.ApplyAnnotation(spec, entry.Key, entry.Value)
		} else {
			others = append(others, entry)
		}
	}
	return others
}

// ApplyAnnotation applies the "berth/" annotation name to spec.
func (p *AnnotationParser) ApplyAnnotation(spec *pod.Spec, name string, value yamlnode.Value) {
	if p.fields == nil {
		p.fields = map[string]yamlnode.Value{}
	}
	p.fields[name] = value
	switch name {
	case AnnotationReadyDeadline:
		spec.Policy.ReadyDeadline = value.Duration()
		if spec.Policy.ReadyDeadline == 0 {
			value.Errorf("must be greater than zero")
		}
	case annotationRollback:
		spec.Policy.Rollback = new(value.Required().Bool())
	case annotationStopGrace:
		setStopGracePeriod(spec, value.Duration())
	case annotationDeletionGrace:
		spec.Policy.DeletionGracePeriod = value.Duration()
	case annotationUpdate:
		spec.Policy.UpdateMode = pod.UpdateMode(value.Required().Enum(string(pod.UpdateOverlap), string(pod.UpdateRecreate)))
	case annotationMinReady:
		spec.Policy.MinReady = new(parseBoundedDuration(value, MaxMinReady))
	case annotationRollbackWindow:
		spec.Policy.RollbackWindow = new(parseBoundedDuration(value, MaxRollbackWindow))
	case annotationSharedVolumes:
		spec.Policy.SharedVolumes = parseVolumeList(value)
	case annotationAutoUpdate:
		spec.Policy.AutoUpdateInterval = parseAutoUpdateInterval(value)
	case annotationDependsOn:
		spec.Policy.DependsOn = parseDependencies(value)
	case AnnotationSeedVolumes: // It needs the volumes; see ValidatePolicy.
	default:
		// The runtime annotations need the containers; see ValidatePolicy.
		if !slices.Contains(listRuntimeAnnotations(), name) {
			value.Errorf("unknown annotation%s", yamlnode.FormatSuggestion(name, ListAnnotations()))
		}
	}
}

func setStopGracePeriod(spec *pod.Spec, gracePeriod time.Duration) {
	spec.StopGracePeriod = gracePeriod
	for i := range spec.Containers {
		if launchable := spec.Containers[i].Launchable; launchable != nil {
			// A RestartTimeout of zero would disable the kill.
			launchable.RestartTimeout = max(gracePeriod, time.Millisecond)
		}
	}
}

// ExtensionMetadataSchema is the schema that ApplyExtensionMetadata uses.
var ExtensionMetadataSchema = &yamlnode.Schema{Name: "metadata", Fields: []string{"annotations"}}

// ApplyExtensionMetadata applies metadata.annotations in a format that has no metadata field of its own. The original
// parser of such a format accepted any content there, so everything but Berth's annotations is only a warning.
// spec must have its containers and volumes.
func ApplyExtensionMetadata(spec *pod.Spec, metadata yamlnode.Value) {
	if !isMapOrWarn(metadata) {
		return
	}
	annotations := metadata.Object(ExtensionMetadataSchema).Get("annotations")
	if !isMapOrWarn(annotations) {
		return
	}
	var parser AnnotationParser
	for _, entry := range parser.ApplyAnnotations(spec, annotations) {
		entry.Warnf("ignored: only the berth/ annotations are read")
	}
	parser.ValidatePolicy(spec)
}

func isMapOrWarn(value yamlnode.Value) bool {
	if value.IsSet() && !value.IsMap() {
		value.Warnf("ignored: it is not a map")
	}
	return value.IsMap()
}
