package consul

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"berth/internal/api/consulkv"
	"berth/internal/fleet"
	"berth/internal/intent/manifest"
	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/consulnode"
)

const webKey = pod.KeyPodPrefix + "web"

func TestMain(m *testing.M) { testutil.Main(m) }

func newWebTarget(manifest string) fleet.Target { return fleet.NewDeployTarget(webKey, manifest) }

// rolloutOption modifies the default options of runRollout.
type rolloutOption func(*fleet.Options)

func runRollout(t testing.TB, config consulkv.Config, names []string, target fleet.Target, edits ...rolloutOption) (fleet.Result, error) {
	backend, err := NewBackend(t.Context(), config, target.Pod(), names)
	if err != nil {
		return fleet.Result{}, err
	}
	ctx, unlock, err := backend.Lock(t.Context(), "a test")
	if err != nil {
		return fleet.Result{}, err
	}
	defer unlock()
	nodes, err := backend.ListNodes(ctx)
	if err != nil {
		return fleet.Result{}, err
	}
	options := fleet.Options{MaxUnavailable: 2, Timeout: consulnode.Timeout, OnProgress: func(fleet.ProgressEvent) {}}
	for _, edit := range edits {
		edit(&options)
	}
	return fleet.RunRollout(ctx, backend, fleet.NewPlan(target, backend.Source(), nodes), options)
}

func TestRollout_DeployRestartAndDelete(t *testing.T) {
	t.Parallel()
	store := consulnode.NewStore(t)
	names := []string{"n1", "n10", "n2"}
	var agents []*consulnode.Agent
	for _, name := range names {
		agents = append(agents, consulnode.StartAgent(t, store.Config(), name))
	}
	store.Put("intent/n1/web2", "unrelated")
	store.Put("intent/elsewhere/web2", "unrelated")
	requireSuccess := func(names []string, target fleet.Target) {
		t.Helper()
		if result, err := runRollout(t, store.Config(), names, target); err != nil || result.Done != len(agents) {
			t.Fatalf("%s: %+v, %v", target, result, err)
		}
	}

	requireSuccess(names, newWebTarget("v1"))
	requireSuccess(nil, fleet.NewRestartTarget("web", "42"))
	requireSuccess(nil, newWebTarget("v2"))
	result, err := runRollout(t, store.Config(), nil, newWebTarget(consulnode.ManifestRolledBack), func(o *fleet.Options) { o.Undo = true })
	if err != nil || result.Undone != 1 || len(result.Failures) != 1 || result.Failures[0].Reason != "RolledBack: exit code 3" {
		t.Fatalf("failing revision: %+v, %v", result, err)
	}
	for _, agent := range agents {
		if pair := store.WaitForValue(consulkv.IntentKey(agent.Name, "web"), "v2"); pair.Flags != 42 || agent.RestartCount() != 1 {
			t.Errorf("%s has token %d, or did not restart once", agent.Name, pair.Flags)
		}
	}

	requireSuccess(nil, fleet.NewRollbackTarget("web", "43", 0))
	requireSuccess(nil, fleet.NewDeleteTarget(webKey))
	store.WaitForAbsence("intent/n1/web/rollback")
	agents[0].WaitForPods("web2=unrelated")
	agents[1].WaitForPods()
	store.WaitForAbsence("lock/replication/web")
}

func TestRollout_UnreachableNode(t *testing.T) {
	t.Parallel()
	store, agent := consulnode.StartWithWebPod(t)
	agent.Stop()
	for _, target := range []fleet.Target{newWebTarget("v1"), fleet.NewDeleteTarget(webKey)} {
		result, err := runRollout(t, store.Config(), nil, target, func(o *fleet.Options) { o.Timeout = time.Second })
		if err != nil || len(result.Failures) != 1 || !result.Failures[0].TimedOut {
			t.Errorf("%s: %+v, %v", target, result, err)
		}
	}
}

// Without its reality key, a node treats a deletion as data loss and keeps the pod.
func TestRollout_DeleteWaitsForRealityKey(t *testing.T) {
	t.Parallel()
	store := consulnode.NewStore(t)
	store.Put("intent/n1/web", "v1")
	store.Put("health/web/n1", fmt.Sprintf(`{"Id": "web", "Status": "passing", "Berth": {"name": "web", "source": %q, "revision": %q}}`,
		pod.SourceConsul, pod.ComputeHash("v1")))
	deletePod := func() fleet.Result {
		result, err := runRollout(t, store.Config(), nil, fleet.NewDeleteTarget(webKey), func(o *fleet.Options) { o.Timeout = 2 * time.Second })
		testutil.RequireNoError(t, err)
		return result
	}

	testutil.AssertContains(t, fmt.Sprint(deletePod().Failures), "has not written its reality key")
	store.WaitForValue("intent/n1/web", "v1")
	store.Put("reality/n1/web", "v1")
	deletePod() // times out, because no node is running
	store.WaitForAbsence("intent/n1/web")
}

func TestLock(t *testing.T) {
	t.Parallel()
	store := consulnode.NewStore(t)
	backend, err := NewBackend(t.Context(), store.Config(), "web", []string{"n1"})
	testutil.RequireNoError(t, err)
	lockCtx, unlock, err := backend.Lock(t.Context(), "first holder")
	testutil.RequireNoError(t, err)
	defer unlock()
	_, err = runRollout(t, store.Config(), []string{"n1"}, newWebTarget("v1"))
	if err == nil || !strings.Contains(err.Error(), "first holder") {
		t.Errorf("concurrent rollout: got %v", err)
	}

	edit := fleet.Edit{Key: webKey, To: fleet.Value{Text: "v1", IsSet: true}}
	store.Put("lock/intent/n1/web", "a controller")
	if err := backend.ApplyEdit(lockCtx, "n1", edit); err == nil || !strings.Contains(err.Error(), "lock/intent/n1/web") {
		t.Errorf("write with an intent lock: got %v", err)
	}
	store.DeleteTree("lock/intent/")
	store.Put("intent/n2/web", "concurrent")
	if err := backend.ApplyEdit(lockCtx, "n2", edit); !errors.Is(err, fleet.ErrConflict) {
		t.Errorf("conflicting write: expected ErrConflict, got %v", err)
	}

	store.DeleteTree("lock/replication/web")
	// Consul rejects the write even before the rollout detects that the lock is lost.
	if err := backend.ApplyEdit(t.Context(), "n1", edit); !errors.Is(err, ErrLockLost) {
		t.Errorf("write without the lock: expected ErrLockLost, got %v", err)
	}
	store.WaitForAbsence("intent/n1/web")
	select {
	case <-lockCtx.Done():
	case <-time.After(consulnode.Timeout):
	}
	if cause := context.Cause(lockCtx); !errors.Is(cause, ErrLockLost) {
		t.Errorf("context cause: expected ErrLockLost, got %v", cause)
	}
}

func TestListNodes_MultipleTransactions(t *testing.T) {
	t.Parallel()
	store := consulnode.NewStore(t)
	const count = 2*maxTransactionOps + 5
	for i := range count {
		store.Put(fmt.Sprintf("intent/n%d/web", i), "v1")
	}
	store.Put("intent/n1/db", "v1")
	store.Put("health/db/n1", `{"Id":"db","Status":"passing"}`)
	backend, err := NewBackend(t.Context(), store.Config(), "", nil)
	testutil.RequireNoError(t, err)
	nodes, err := backend.ListNodes(t.Context())
	if err != nil || len(nodes) != count {
		t.Fatalf("%d nodes, %v", len(nodes), err)
	}
	for _, node := range nodes {
		expectedKeyCount := 1
		if node.Name == "n1" {
			expectedKeyCount = 2
		}
		if len(node.Keys) != expectedKeyCount || node.Report.UnavailableReason == "" {
			t.Errorf("expected %d keys and no report, got %+v", expectedKeyCount, node)
		}
	}
}

func TestRollout_LargeManifests(t *testing.T) {
	t.Parallel()
	store, agent := consulnode.StartWithWebPod(t)
	largest := strings.Repeat("x", manifest.MaxSize)
	result, err := runRollout(t, store.Config(), nil, newWebTarget(largest[:consulkv.MaxTransactionValueBytes]))
	if err != nil || result.Done != 1 {
		t.Fatalf("%+v, %v", result, err)
	}
	result, _ = runRollout(t, store.Config(), nil, newWebTarget(largest))
	if len(result.Failures) != 1 || !strings.Contains(result.Failures[0].Reason, "transaction limit") {
		t.Fatalf("%+v", result)
	}
	store.Put("intent/n1/web", largest)
	store.WaitForKey("reality/n1/web", "the manifest", func(p *api.KVPair) bool { return p != nil && len(p.Value) == len(largest) })
	store.DeleteTree("intent/n1/web")
	agent.WaitForPods()
}
