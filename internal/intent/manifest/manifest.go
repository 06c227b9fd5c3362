// Package manifest converts the text of a manifest to a pod.Spec. Each format is a subpackage that implements Format.
//
// Parsing performs no I/O, and rejects input that exceeds the limits of package yamlnode before building anything from
// it. Manifests that differ only in comments, layout, key order or encoding yield equal specs, and a spec is unchanged
// by a JSON round trip. No field is dropped unnoticed: each is read, listed as irrelevant on a single VM, reported in a
// warning or rejected. Diagnostics name the line and the field, contain no control characters, and never quote the
// data of a Secret.
package manifest

import (
	"cmp"
	"fmt"

	"berth/internal/intent/manifest/compose"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/platform/errdefs"
	"berth/internal/pod"
)

// MaxSize is the maximum size of a manifest in bytes. It equals the value size limit of Consul, and is twice that of
// a metadata key.
const MaxSize = yamlnode.MaxInputBytes

// Result is an accepted manifest.
type Result struct {
	Spec     pod.Spec
	Warnings []string
}

// Parse parses text, the value of the metadata key key without any signature. Every error is permanent, and lists one
// diagnostic per line.
func Parse(key, text string) (Result, error) {
	parser, spec, err := parseSpec(key, text)
	if err != nil {
		return Result{}, err
	}
	return Result{Spec: spec, Warnings: parser.Warnings()}, nil
}

func parseSpec(key, text string) (*yamlnode.Parser, pod.Spec, error) {
	keyInfo := pod.ClassifyKey(key)
	candidates := listFormatsForKey(keyInfo.Kind)
	if len(candidates) == 0 {
		err := fmt.Errorf("key %s is not a manifest key: use %sNAME, %sNAME or %s",
			yamlnode.Quote(key), pod.KeyPodPrefix, pod.KeyApplicationPrefix, pod.KeyContainerDeclaration)
		return nil, pod.Spec{}, errdefs.Permanent(err)
	}
	if _, err := pod.ParseName(string(keyInfo.PodName)); err != nil {
		return nil, pod.Spec{}, errdefs.Permanent(err)
	}

	var spec pod.Spec
	parser, documents := candidates.decodeDocuments(text)
	switch {
	case documents == nil:
	case compose.Detect(documents[0]):
		parser.Errorf("this is a Compose file, which declares an application: move it to the key %s%s", pod.KeyApplicationPrefix, keyInfo.PodName)
	default:
		format := candidates.detectFormat(documents[0])
		parser.SetOptions(format.Options())
		spec = format.Parse(parser, documents)
	}
	if err := parser.Err(); err != nil {
		return nil, pod.Spec{}, errdefs.Permanent(err)
	}
	return parser, spec, nil
}

const (
	defaultPodName = "app"
	maxKeyLength   = 127
)

var invalidKeyCharPattern = yamlnode.NewPattern(`[^A-Za-z0-9_-]`)

// InferKey returns the metadata key for a manifest file that was given without one: berth-container-declaration for a
// container declaration, berth-app-NAME for a Compose file or several workloads, and otherwise berth-pod-NAME. NAME is
// the name or id in the manifest, or "app" if it has none.
func InferKey(text string) string {
	key, _ := inferNamedKey(text)
	return key
}

// inferNamedKey is InferKey, and also reports whether the manifest determines the key. It does not if it has no name.
func inferNamedKey(text string) (key string, isNamed bool) {
	declarationFormats := listFormatsForKey(pod.KeyKindDeclaration)
	if _, documents := declarationFormats.decodeDocuments(text); documents != nil {
		for _, format := range declarationFormats {
			if format.Detect(documents[0]) {
				return pod.KeyContainerDeclaration, true
			}
		}
	}
	prefix := pod.KeyApplicationPrefix
	name, isApplication := findApplicationName(text)
	if !isApplication {
		prefix = pod.KeyPodPrefix
		name = listFormatsForKey(pod.KeyKindPod).findName(text)
	}
	key = prefix + invalidKeyCharPattern().ReplaceAllString(cmp.Or(name, defaultPodName), "-")
	return key[:min(len(key), maxKeyLength)], name != ""
}
