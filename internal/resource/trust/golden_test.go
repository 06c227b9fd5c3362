package trust_test

import (
	"os"
	"testing"

	"berth/internal/resource/trust"
	"berth/test/testutil"
)

// Pod records and artifact records store the generation, which depends on the order of the fields of Options.
func TestGolden_Generation(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, name := range []string{"keyring", "policy", "artifact-keyring"} {
		testutil.RequireNoError(t, os.WriteFile(name, []byte(name), 0o600))
	}
	// The files are invalid, which does not affect the generation.
	policy, _ := trust.Load(trust.Options{
		KeyringPath: "keyring", DeployPolicyPath: "policy", ArtifactAuth: trust.AuthEither, ArtifactKeyringPath: "artifact-keyring",
	})
	testutil.AssertEqual(t, "generation", policy.Generation(), "2f988aeb05dc9f751feb9ddf0aedb085")
}
