package consul

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"berth/internal/api/consulkv"
	"berth/internal/fleet"
	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/consulnode"
)

// The policies are those of docs/guides/consul.md.
const (
	nodeRules = `
key_prefix "reality/n1/" { policy = "write" }
key_prefix "health/"     { policy = "write" }
session_prefix ""        { policy = "write" }
`
	intentRule    = `key_prefix "intent/n1/" { policy = "read" }`
	deployerRules = `
key_prefix "intent/"  { policy = "write" }
key_prefix "lock/"    { policy = "write" }
key_prefix "reality/" { policy = "read" }
key_prefix "health/"  { policy = "read" }
session_prefix ""     { policy = "write" }
`
)

// createToken returns the settings for a new ACL token whose policy is rules.
func createToken(t *testing.T, store consulnode.Store, name, rules string) (consulkv.Config, *api.ACLPolicy) {
	policy, _, err := store.Client.ACL().PolicyCreate(&api.ACLPolicy{Name: name, Rules: rules}, nil)
	testutil.RequireNoError(t, err)
	token, _, err := store.Client.ACL().TokenCreate(&api.ACLToken{Policies: []*api.ACLLink{{ID: policy.ID}}}, nil)
	testutil.RequireNoError(t, err)
	config := store.Config()
	config.TokenFile = t.TempDir() + "/token"
	testutil.RequireNoError(t, os.WriteFile(config.TokenFile, []byte(token.SecretID+"\r\n"), 0o600))
	return config, policy
}

func TestRollout_ACLsAndTLS(t *testing.T) {
	t.Parallel()
	store := consulnode.NewSecureStore(t)
	config, policy := createToken(t, store, "node", nodeRules+intentRule)
	agent := consulnode.StartAgent(t, config, "n1")
	deployer, _ := createToken(t, store, "deployer", deployerRules)
	if result, err := runRollout(t, deployer, []string{"n1"}, newWebTarget("v1")); err != nil || result.Done != 1 {
		t.Fatalf("rollout: %+v, %v", result, err)
	}
	store.WaitForValue("reality/n1/web", "v1")

	agent.EditStatus("web", func(status *pod.Status) { status.Update = pod.UpdateFailed })
	store.WaitForSubstring("health/web/n1", `"update":"Failed"`)
	for _, target := range []fleet.Target{fleet.NewRetryTarget("web", "7"), fleet.NewRollbackTarget("web", "8", 2)} {
		if result, err := runRollout(t, deployer, nil, target); err != nil || result.Done != 1 {
			t.Fatalf("%s: %+v, %v", target, result, err)
		}
	}
	store.WaitForValue("intent/n1/web/retry", "7")
	store.WaitForValue("intent/n1/web/rollback", "8:to=2")
	testutil.AssertDeepEqual(t, store.WaitForValue("intent/n1/web", "v1").Flags, 0)

	_, err := runRollout(t, config, []string{"n1"}, newWebTarget("v2"))
	if err == nil || !strings.Contains(err.Error(), "Permission denied") {
		t.Errorf("rollout with the node's token: expected an ACL error, got %v", err)
	}
	config.CertFile = ""
	config.KeyFile = ""
	if _, err := NewBackend(t.Context(), config, "web", nil); err == nil {
		t.Error("connected without a client certificate")
	}

	// A prefix query omits the keys that the token may not read. The node must not treat that as a deletion.
	policy.Rules = nodeRules
	_, _, err = store.Client.ACL().PolicyUpdate(policy, nil)
	testutil.RequireNoError(t, err)
	agent.Stop()
	agent.Start()
	testutil.WaitUntil(t, consulnode.Timeout, func() error {
		if err := agent.LastError(); err == nil || !consulkv.IsPermanent(err) {
			return errors.Join(errors.New("expected an ACL error"), err)
		}
		return nil
	})
	agent.RequireNoRemoval()
}
