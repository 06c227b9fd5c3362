package yamlnode

import "go.yaml.in/yaml/v4"

// IsPlain reports whether v is a scalar without quotes or a tag, whose type follows from its text.
func (v Value) IsPlain() bool { return v.hasKind(yaml.ScalarNode) && v.node.Style == 0 }
