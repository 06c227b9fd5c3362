package manifest

import (
	"slices"

	"berth/internal/intent/manifest/konlet"
	"berth/internal/intent/manifest/kube"
	"berth/internal/intent/manifest/p2"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

// Format is one manifest format. Implementations are stateless.
type Format interface {
	// Name identifies the format. Its page in the manual is docs/reference/manifest-NAME.md.
	Name() string
	// KeyKind is the kind of metadata key that holds manifests of this format.
	KeyKind() pod.KeyKind
	// Options returns the policies for duplicate keys and unknown fields.
	Options() yamlnode.Options
	// Schemas returns every schema of the format, in the order of the field table in the manual.
	Schemas() []*yamlnode.Schema
	// Detect reports whether a manifest that starts with document has this format. It records no diagnostics.
	Detect(document yamlnode.Value) bool
	// FindName returns the name that document gives its pod, which may be empty. It returns false if document does not
	// name a pod in this format.
	FindName(document yamlnode.Value) (string, bool)
	// Parse converts documents, which is not empty, and records diagnostics in parser. After an error the result is unused.
	Parse(parser *yamlnode.Parser, documents []yamlnode.Value) pod.Spec
}

// listFormats returns all formats in detection order. For each kind of key, the last format is the default: it
// supplies the options for decoding, and it parses a manifest that no other format detects.
func listFormats() formatList {
	return formatList{
		konlet.Format{},
		p2.Format{},
		kube.Format{},
	}
}

// formatList is a list of formats in detection order.
type formatList []Format

func listFormatsForKey(kind pod.KeyKind) formatList {
	return slices.DeleteFunc(listFormats(), func(format Format) bool { return format.KeyKind() != kind })
}

func (l formatList) getDefault() Format { return l[len(l)-1] }

// decodeDocuments decodes text with the options of the default format. After an error, documents is nil.
func (l formatList) decodeDocuments(text string) (parser *yamlnode.Parser, documents []yamlnode.Value) {
	parser = yamlnode.NewParser(l.getDefault().Options())
	return parser, parser.Decode(text)
}

func (l formatList) detectFormat(firstDocument yamlnode.Value) Format {
	for _, format := range l[:len(l)-1] {
		if format.Detect(firstDocument) {
			return format
		}
	}
	return l.getDefault()
}

// findName returns the name in the last document of text that describes a pod, or "".
func (l formatList) findName(text string) string {
	_, documents := l.decodeDocuments(text)
	for _, document := range slices.Backward(documents) {
		for _, format := range l {
			if name, ok := format.FindName(document); ok {
				return name
			}
		}
	}
	return ""
}
