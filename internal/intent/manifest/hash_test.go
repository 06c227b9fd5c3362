package manifest

import (
	"encoding/json"
	"path/filepath"
	"testing"

	"berth/internal/pod"
)

// Pod records store both hashes. If a spec hash changes, an upgraded agent redeploys a revision that was rolled back,
// so existing entries of testdata/hashes.json must never be updated.
func TestParse_ReleasedHashes(t *testing.T) {
	type fixtureHashes struct {
		IntentHash pod.Hash `json:"intentHash"`
		// SpecHash is empty for a fixture that is rejected.
		SpecHash pod.Hash `json:"specHash,omitempty"`
	}
	paths, err := filepath.Glob("testdata/*/*.yaml")
	if err != nil {
		t.Fatal(err)
	}
	actual := map[string]fixtureHashes{}
	for _, path := range paths {
		text := readFile(t, path)
		hashes := fixtureHashes{IntentHash: pod.ComputeHash(text)}
		if result, err := Parse(InferKey(text), text); err == nil {
			hashes.SpecHash = omitUnconfinedProfiles(result.Spec).Hash()
		}
		actual[filepath.ToSlash(path)] = hashes
	}
	encoded, err := json.MarshalIndent(actual, "", "  ")
	if err != nil {
		t.Fatal(err)
	}
	assertGoldenFile(t, "testdata/hashes.json", string(encoded)+"\n")
}

// omitUnconfinedProfiles returns spec as the released build parsed it. That build applied no AppArmor profile, so it gave
// Unconfined the hash of the default, from which it must now differ.
func omitUnconfinedProfiles(spec pod.Spec) *pod.Spec {
	for i := range spec.Containers {
		if security := &spec.Containers[i].Security; security.AppArmorProfile == pod.AppArmorUnconfined {
			security.AppArmorProfile = ""
		}
	}
	return &spec
}
