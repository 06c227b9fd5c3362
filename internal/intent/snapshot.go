package intent

import (
	"log/slog"
	"slices"
	"strings"

	"berth/internal/pod"
)

// Snapshot is the complete content of one source, as metadata keys and their values.
type Snapshot map[string]string

// sourceState is the latest snapshot of one source, and an index of its manifests.
type sourceState struct {
	source    pod.Source
	snapshot  Snapshot
	manifests map[pod.Name]manifestEntry
	// applications is indexed by the name of the application.
	applications map[pod.Name]manifestEntry
}

func newSourceState(source pod.Source) *sourceState {
	return &sourceState{source: source, manifests: map[pod.Name]manifestEntry{}, applications: map[pod.Name]manifestEntry{}}
}

type manifestEntry struct {
	// keys are the keys that declare the pod, in descending precedence. manifest and hash belong to the first.
	keys     []string
	manifest string
	hash     pod.Hash
}

// changeSet describes the keys that were added, modified or removed between two snapshots.
type changeSet struct {
	manifests    nameSet
	applications []pod.Name
	// tokens lists the pods and applications that have a changed token key.
	tokens []pod.Name
	// attributes are all other changed keys. Consul has none.
	attributes []string
}

// replaceSnapshot takes ownership of snapshot, updates the index, and logs each new or modified key that is ignored.
func (s *sourceState) replaceSnapshot(snapshot Snapshot, log *slog.Logger) changeSet {
	changes := changeSet{manifests: nameSet{}}
	for key, value := range snapshot {
		if previous, ok := s.snapshot[key]; ok && previous == value {
			// Reuse the string that the index references, so that each manifest is in memory once.
			snapshot[key] = previous
			continue
		}
		if reason := DiagnoseKey(s.source, key); reason != "" {
			log.Warn("key ignored", "source", s.source, "key", key, "reason", reason)
		}
		changes.addKey(s.source, key)
	}
	for key := range s.snapshot {
		if _, ok := snapshot[key]; !ok {
			changes.addKey(s.source, key)
		}
	}
	s.snapshot = snapshot
	for name := range changes.manifests {
		s.reindexPod(name)
	}
	for _, name := range changes.applications {
		s.reindexApplication(name)
	}
	return changes
}

func (c *changeSet) isEmpty() bool {
	return len(c.manifests)+len(c.applications)+len(c.tokens)+len(c.attributes) == 0
}

func (c *changeSet) addKey(source pod.Source, key string) {
	info := pod.ClassifyKey(key)
	switch {
	case info.Kind.HoldsToken() && info.AppliesIn(source):
		c.tokens = append(c.tokens, info.PodName)
	case info.Kind.HoldsManifest() && DiagnoseKey(source, key) == "":
		c.manifests[info.PodName] = true
	case info.Kind == pod.KeyKindApplication && DiagnoseKey(source, key) == "":
		c.applications = append(c.applications, info.PodName)
	case source != pod.SourceConsul:
		c.attributes = append(c.attributes, key)
	}
}

// reindexPod recomputes the index entry of name from the snapshot.
func (s *sourceState) reindexPod(name pod.Name) {
	keys := slices.DeleteFunc(pod.ListManifestKeys(name), func(key string) bool {
		_, isPresent := s.snapshot[key]
		return !isPresent || !pod.ClassifyKey(key).AppliesIn(s.source)
	})
	if len(keys) == 0 {
		delete(s.manifests, name)
		return
	}
	manifest := s.snapshot[keys[0]]
	s.manifests[name] = manifestEntry{keys: keys, manifest: manifest, hash: pod.ComputeHash(manifest)}
}

// reindexApplication recomputes the index entry of the application name from the snapshot.
func (s *sourceState) reindexApplication(name pod.Name) {
	key := pod.KeyApplicationPrefix + string(name)
	if manifest, isPresent := s.snapshot[key]; isPresent {
		s.applications[name] = manifestEntry{keys: []string{key}, manifest: manifest, hash: pod.ComputeHash(manifest)}
	} else {
		delete(s.applications, name)
	}
}

// DiagnoseKey returns the reason why key is ignored in source although it appears to be meant for Berth. It returns ""
// for a valid key and for a key that is unrelated to Berth.
func DiagnoseKey(source pod.Source, key string) string {
	switch info := pod.ClassifyKey(key); {
	case info.Kind == pod.KeyKindUnknown:
		if strings.HasPrefix(strings.ReplaceAll(strings.ToLower(key), "_", "-"), "berth-") {
			return "it is not one of Berth's keys, which are in lower case, such as " + pod.KeyPodPrefix + "NAME"
		}
	case !info.AppliesIn(source):
		return "it applies only in instance metadata"
	case info.Kind.HoldsManifest(), info.Kind.HoldsToken(), info.Kind == pod.KeyKindApplication:
		if _, err := pod.ParseName(string(info.PodName)); err != nil {
			return err.Error()
		}
	}
	return ""
}
