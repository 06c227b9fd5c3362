// Package p2 parses the pod manifests of Square's p2. It reproduces the defaults of p2 and the quirks of its YAML parser.
package p2

import (
	"slices"

	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

var (
	manifestSchema = &yamlnode.Schema{
		Name: "manifest",
		Fields: []string{
			"id", "run_as", "launchables", "config", "status", "status_port", "status_http", "resource_limits", "readonly",
			"artifact_registry", "termination_grace_period", "metadata",
		},
		Warned: yamlnode.FieldGroup{
			Fields:  []string{"node_requirements", "min_health_percentage"},
			Message: "berth rollout selects the nodes, and its --max-unavailable limits how many update at once",
		},
	}
	statusSchema = &yamlnode.Schema{Name: "status", Fields: []string{"port", "path", "http", "localhost_only"}}
	limitsSchema = &yamlnode.Schema{Name: "resource_limits", Fields: []string{"cgroup"}}
	cgroupSchema = &yamlnode.Schema{Name: "cgroup", Fields: []string{"cpus", "memory"}}

	launchableFields = []string{"launchable_type", "restart_policy", "restart_timeout", "cgroup", "env"}
	// Older manifests repeat the key of the launchable in launchable_id.
	ignoredLaunchableFields = []string{"launchable_id"}

	hoistSchema = &yamlnode.Schema{
		Name: "hoist launchable",
		Fields: slices.Concat(launchableFields, []string{
			"location", "version", "digest_location", "digest_signature_location", "entry_points", "no_halt_on_update",
		}),
		Ignored: ignoredLaunchableFields,
	}
	versionSchema = &yamlnode.Schema{Name: "version", Fields: []string{"id", "artifact_name", "tags"}}
	dockerSchema  = &yamlnode.Schema{
		Name:    "docker launchable",
		Fields:  slices.Concat(launchableFields, []string{"image", "entrypoint", "postStart", "preStop"}),
		Ignored: ignoredLaunchableFields,
	}
	imageSchema   = &yamlnode.Schema{Name: "image", Fields: []string{"name", "sha256"}}
	handlerSchema = &yamlnode.Schema{Name: "postStart, preStop", Fields: []string{"exec"}}
	execSchema    = &yamlnode.Schema{Name: "exec", Fields: []string{"command"}}
)

// Format implements manifest.Format.
type Format struct{}

// Name returns "p2".
func (Format) Name() string { return "p2" }

// KeyKind returns the kind of berth-pod-NAME.
func (Format) KeyKind() pod.KeyKind { return pod.KeyKindPod }

// Options returns the behavior of p2's YAML parser.
func (Format) Options() yamlnode.Options {
	return yamlnode.Options{
		DuplicateKeys:             yamlnode.KeepLastDuplicate,
		MergeOverridesEarlierKeys: true,
		UnknownFieldWarning:       func(_, suggestion string) string { return "ignored, as it is by p2" + suggestion },
	}
}

// Schemas returns all schemas of the format.
func (Format) Schemas() []*yamlnode.Schema {
	return []*yamlnode.Schema{
		manifestSchema, statusSchema, limitsSchema, cgroupSchema, hoistSchema, versionSchema, dockerSchema, imageSchema,
		handlerSchema, execSchema,
	}
}

// Detect reports whether document has launchables, or has an id and no kind.
func (Format) Detect(document yamlnode.Value) bool {
	return document.Peek("launchables").IsSet() || document.Peek("id").IsSet() && !document.Peek("kind").IsSet()
}

// FindName returns the id of document, if it is a p2 manifest.
func (f Format) FindName(document yamlnode.Value) (string, bool) {
	return document.Peek("id").Text(), f.Detect(document)
}

// Parse converts the first document, and warns if there are more.
func (Format) Parse(_ *yamlnode.Parser, documents []yamlnode.Value) pod.Spec {
	if len(documents) > 1 {
		documents[1].Warnf("only the first YAML document is read")
	}
	return parseManifest(documents[0].Object(manifestSchema))
}
