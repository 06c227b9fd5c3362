//go:build linux

package secret

import (
	"os"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
)

// A released agent wrote testdata/set_v1.gob, so it must not be regenerated. Gob matches fields by their Go names and
// skips unknown ones, so a renamed field would lose its value without an error.
func TestGolden_SavedSet(t *testing.T) {
	const path = "/run/golden-secrets"
	testutil.RequireNoError(t, os.WriteFile(path, testutil.MustGet(os.ReadFile("testdata/set_v1.gob")), 0o600))
	defer os.Remove(path)

	ref := pod.SecretRef{Name: "db", Key: "password", Optional: true}
	for range 2 { // the released file, then the same set saved by this build
		set := testutil.MustGet(LoadSet(path))
		testutil.AssertDeepEqual(t, set.Lookup(ref), map[string]string{"password": "hunter\xff"})
		testutil.AssertDeepEqual(t, set.DockerConfigs(), [][]byte{[]byte(`{"auths":{}}`)})
		testutil.AssertDeepEqual(t, set.Versions(), map[string]string{"db": "3"})
		testutil.AssertEqual(t, "redacted text", set.Redact("a hunter\xff b"), "a [secret] b")
		testutil.RequireNoError(t, set.Save(path))
	}
}
