// Package konlet parses the container declarations of konlet, the container startup agent of Compute Engine.
//
// It reproduces the quirks of konlet's YAML parser and reads only the fields that konlet read, because honoring any
// other field would change an existing workload.
package konlet

import (
	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

var (
	declarationSchema = &yamlnode.Schema{Name: "declaration", Fields: []string{"spec", "metadata"}}
	specSchema        = &yamlnode.Schema{Name: "spec", Fields: []string{"containers", "volumes", "restartPolicy"}}
	containerSchema   = &yamlnode.Schema{
		Name:   "container",
		Fields: []string{"name", "image", "command", "args", "env", "securityContext", "stdin", "tty", "volumeMounts"},
	}
	envSchema      = &yamlnode.Schema{Name: "env", Fields: []string{"name", "value"}}
	securitySchema = &yamlnode.Schema{Name: "securityContext", Fields: []string{"privileged"}}
	mountSchema    = &yamlnode.Schema{Name: "volumeMount", Fields: []string{"name", "mountPath", "readOnly"}}
	volumeSchema   = &yamlnode.Schema{Name: "volume", Fields: []string{"name", "hostPath", "emptyDir", "gcePersistentDisk"}}
	hostPathSchema = &yamlnode.Schema{Name: "hostPath", Fields: []string{"path"}}
	emptyDirSchema = &yamlnode.Schema{Name: "emptyDir", Fields: []string{"medium"}}
	diskSchema     = &yamlnode.Schema{Name: "gcePersistentDisk", Fields: []string{"pdName", "fsType", "partition"}}
)

// Format implements manifest.Format.
type Format struct{}

// Name returns "konlet".
func (Format) Name() string { return "konlet" }

// KeyKind returns the kind of the two container declaration keys.
func (Format) KeyKind() pod.KeyKind { return pod.KeyKindDeclaration }

// Options returns the behavior of konlet's YAML parser.
func (Format) Options() yamlnode.Options {
	return yamlnode.Options{
		FirstDocumentOnly: true,
		// Konlet decoded duplicate keys into one struct, so fields that only the first map sets were kept.
		DuplicateKeys:             yamlnode.MergeDuplicateMaps,
		MergeOverridesEarlierKeys: true,
		UnknownFieldWarning:       formatUnknownFieldWarning,
	}
}

func formatUnknownFieldWarning(key, suggestion string) string {
	if key == "ports" {
		suggestion = "; no port is mapped, and the container listens on the host's network"
	}
	return "ignored, as it was by konlet" + suggestion
}

// Schemas returns all schemas of the format.
func (Format) Schemas() []*yamlnode.Schema {
	return []*yamlnode.Schema{
		declarationSchema, podfield.ExtensionMetadataSchema, specSchema, containerSchema, envSchema, securitySchema, mountSchema,
		volumeSchema, hostPathSchema, emptyDirSchema, diskSchema,
	}
}

// Detect reports whether document has a spec and no kind.
func (Format) Detect(document yamlnode.Value) bool {
	return document.Peek("spec").IsSet() && !document.Peek("kind").IsSet()
}

// FindName returns false, because the pod of a declaration is always pod.KonletPodName.
func (Format) FindName(yamlnode.Value) (string, bool) { return "", false }

// Parse converts the first document.
func (Format) Parse(_ *yamlnode.Parser, documents []yamlnode.Value) pod.Spec {
	return parseDeclaration(documents[0])
}
