package pod

// Source identifies where a manifest is stored.
type Source string

// The sources, in descending precedence.
const (
	SourceInstance Source = "instance"
	SourceConsul   Source = "consul"
	SourceProject  Source = "project"
)

// Overrides reports whether s takes precedence over other when both declare the same pod.
func (s Source) Overrides(other Source) bool { return s.getPrecedence() > other.getPrecedence() }

func (s Source) getPrecedence() int {
	switch s {
	case SourceInstance:
		return 3
	case SourceConsul:
		return 2
	case SourceProject:
		return 1
	}
	return 0
}

// Declaration is an unparsed manifest and its origin.
type Declaration struct {
	Source Source `json:"source"`
	// Key is a metadata key. A manifest from Consul has the key that it would have in metadata.
	Key      string `json:"key"`
	Manifest string `json:"value"`
}
