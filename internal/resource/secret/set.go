package secret

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"berth/internal/pod"
)

// Set is an immutable snapshot of the secrets of one pod. A nil *Set is empty.
type Set struct {
	// getData is a closure so that fmt and encoders cannot reach the values by reflection, even in an enclosing struct.
	getData func() *setData
}

// setData is the content of a Set and its stored format. It is encoded with gob because values can be binary. Gob
// matches fields by name, so the field names of setData and pod.SecretRef must not change.
type setData struct {
	Values        map[pod.SecretRef]map[string]string
	DockerConfigs [][]byte
	Versions      map[string]string
	// Hidden lists the strings that Redact replaces.
	Hidden []string
}

func (d *setData) toSet() *Set {
	slices.Sort(d.Hidden)
	d.Hidden = slices.Compact(d.Hidden)
	return &Set{getData: func() *setData { return d }}
}

func (s *Set) loadData() *setData {
	if s == nil || s.getData == nil {
		return &setData{}
	}
	return s.getData()
}

// Lookup returns the values for ref, which must come from the spec: one entry under ref.Key, or all fields if ref.Key is
// empty. It returns nil for an optional secret that does not exist.
func (s *Set) Lookup(ref pod.SecretRef) map[string]string {
	return maps.Clone(s.loadData().Values[ref])
}

// DockerConfigs returns the pull secrets as Docker config files, in the order of the spec.
func (s *Set) DockerConfigs() [][]byte { return slices.Clone(s.loadData().DockerConfigs) }

// Versions maps each secret name to the version number in use.
func (s *Set) Versions() map[string]string { return maps.Clone(s.loadData().Versions) }

// String lists the secret names and versions, without values.
func (s Set) String() string { return fmt.Sprint("secrets ", s.Versions()) }

// LogValue implements slog.LogValuer with the result of String.
func (s Set) LogValue() slog.Value { return slog.StringValue(s.String()) }
