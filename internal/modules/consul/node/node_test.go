package node_test

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"berth/internal/api/consulkv"
	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/consulnode"
)

func TestMain(m *testing.M) { testutil.Main(m) }

// waitForSync adds the pod marker and waits for its reality key, which shows that the node has processed all earlier changes.
func waitForSync(store consulnode.Store) {
	store.Put("intent/n1/marker", "here")
	store.WaitForValue("reality/n1/marker", "here")
}

func TestNode_IntentRealityAndRemoval(t *testing.T) {
	t.Parallel()
	store, agent := consulnode.StartWithWebPod(t)
	store.Put("intent/n10/other", "pod of another node")
	store.Put("intent/n1/deep/er", "invalid pod name")
	store.Put("intent/n1/web", "v2")
	store.WaitForValue("reality/n1/web", "v2")

	store.Put("intent/n1/web", consulnode.ManifestRolledBack)
	store.Put("intent/n1/never", consulnode.ManifestRejected)
	store.WaitForSubstring("health/never/n1", `"update":"Rejected"`)
	agent.WaitForPods("never=", "web=v2")
	store.WaitForValue("reality/n1/web", "v2")
	store.WaitForAbsence("reality/n1/never")

	store.DeleteTree("reality/")
	store.WaitForValue("reality/n1/web", "v2")

	store.DeleteTree("intent/n1/")
	agent.WaitForPods()
	store.WaitForAbsence("reality/n1/web")
	store.WaitForAbsence("health/web/n1")
}

func TestNode_DataLossRemovesNoPod(t *testing.T) {
	corruptions := map[string]func(*testing.T, consulnode.Store){
		"every key deleted": func(_ *testing.T, store consulnode.Store) { store.DeleteTree("") },
		"a new empty store": func(t *testing.T, store consulnode.Store) { store.Restart(t) },
		"only reality imported": func(t *testing.T, store consulnode.Store) {
			_, _, _, err := store.Client.KV().Txn(api.KVTxnOps{
				{Verb: api.KVDeleteTree, Key: "intent/"},
				{Verb: api.KVDeleteTree, Key: "reality/"},
				{Verb: api.KVSet, Key: "reality/n1/web", Value: []byte("v1")},
			}, nil)
			testutil.RequireNoError(t, err)
		},
	}
	for name, corrupt := range corruptions {
		for agentState, stopped := range map[string]bool{"agent up": false, "agent down": true} {
			t.Run(name+"/"+agentState, func(t *testing.T) {
				t.Parallel()
				store, agent := consulnode.StartWithWebPod(t)
				if stopped {
					agent.Stop()
					corrupt(t, store)
					agent.Start()
				} else {
					corrupt(t, store)
				}
				waitForSync(store)
				agent.WaitForPods("marker=here", "web=v1")
				store.WaitForSubstring("health/web/n1", `"Status":"passing"`)
				if name != "only reality imported" {
					store.WaitForAbsence("reality/n1/web")
				}
				agent.RequireNoRemoval()

				store.DeleteTree("reality/n1/web")
				store.Put("intent/n1/web", "v1")
				store.WaitForValue("reality/n1/web", "v1")
				store.DeleteTree("intent/n1/web")
				agent.WaitForPods("marker=here")
			})
		}
	}
}

func saveSnapshot(t *testing.T, store consulnode.Store) (restore func()) {
	reader, _, err := store.Client.Snapshot().Save(nil)
	testutil.RequireNoError(t, err)
	defer reader.Close()
	data, err := io.ReadAll(reader)
	testutil.RequireNoError(t, err)
	return func() { testutil.RequireNoError(t, store.Client.Snapshot().Restore(nil, bytes.NewReader(data))) }
}

func TestNode_SnapshotRestoreRemovesNoPod(t *testing.T) {
	t.Parallel()
	store, agent := consulnode.StartWithWebPod(t)
	// The snapshot is taken after the intent key of web is deleted and before the pod is removed. It does not contain db.
	agent.Stop()
	store.DeleteTree("intent/n1/web")
	restore := saveSnapshot(t, store)
	store.Put("intent/n1/web", "v1")
	store.Put("intent/n1/db", "v1")
	old := store.WaitForValue("reality/n1/web", "v1")
	agent.Start()
	store.WaitForValue("reality/n1/db", "v1")
	store.WaitForKey("reality/n1/web", "a new key", func(p *api.KVPair) bool { return p != nil && p.CreateIndex != old.CreateIndex })

	restore()
	waitForSync(store)
	agent.WaitForPods("db=v1", "marker=here", "web=v1")
	agent.RequireNoRemoval()
}

func TestNode_RemovalAcrossRestarts(t *testing.T) {
	t.Parallel()
	store, agent := consulnode.StartWithWebPod(t)
	agent.Stop()
	store.DeleteTree("intent/n1/web")
	agent.SetRemovalBlocked(true)
	agent.Start()
	waitForSync(store)
	store.WaitForValue("reality/n1/web", "v1") // the key remains until the pod is removed

	// A confirmed removal continues without the reality key.
	agent.Stop()
	store.DeleteTree("reality/n1/web")
	agent.SetRemovalBlocked(false)
	agent.Start()
	agent.WaitForPods("marker=here")

	agent.Stop()
	if err := os.WriteFile(agent.StatePath, []byte("{corrupt"), 0o600); err != nil {
		t.Fatal(err)
	}
	store.DeleteTree("intent/n1/marker")
	agent.Start()
	agent.WaitForPods()
}

func TestNode_RestartTokenIsUsedOnce(t *testing.T) {
	t.Parallel()
	store, agent := consulnode.StartWithWebPod(t)
	for i, step := range []struct {
		token    uint64
		expected int
	}{{7, 1}, {9, 2}, {0, 2}, {7, 2}, {9, 2}, {8, 3}} {
		value := string(rune('a' + i))
		_, err := store.Client.KV().Put(&api.KVPair{Key: "intent/n1/web", Value: []byte(value), Flags: step.token}, nil)
		testutil.RequireNoError(t, err)
		agent.WaitForPods("web=" + value)
		if got := agent.RestartCount(); got != step.expected {
			t.Fatalf("step %d: expected %d restarts, got %d", i, step.expected, got)
		}
		agent.Stop()
		agent.Start()
	}
}

func TestNode_TokenKeysAreUsedOnce(t *testing.T) {
	t.Parallel()
	store, agent := consulnode.StartWithWebPod(t)
	tooLong := strings.Repeat("x", consulkv.MaxTokenBytes+1)
	steps := []struct{ token, expected string }{{"a", "a"}, {"b", "b"}, {"", "b"}, {"a", "b"}, {tooLong, "b"}, {"\xff", "b"}, {"c", "c"}}
	for i, step := range steps {
		store.Put("intent/n1/web/retry", step.token)
		store.Put("intent/n1/web/rollback", step.token)
		manifest := string(rune('a' + i))
		store.Put("intent/n1/web", manifest)
		agent.WaitForPods("web=" + manifest)
		if status := agent.GetStatus("web"); status.RetryToken != step.expected || status.RollbackToken != step.expected {
			t.Fatalf("step %d: expected the tokens %q, got %+v", i, step.expected, status)
		}
		agent.Stop()
		agent.Start()
	}
	store.Put("intent/n1/web/retry", "d")
	store.WaitForSubstring("health/web/n1", `"retry":"d","rollback":"c"`)
	testutil.AssertDeepEqual(t, agent.RestartCount(), 0)
}

func TestNode_HealthIsBoundToSession(t *testing.T) {
	t.Parallel()
	store, agent := consulnode.StartWithWebPod(t)
	first := store.WaitForSubstring("health/web/n1", `"Status":"passing"`)
	var doc struct {
		ID                    string `json:"Id"`
		Node, Service, Status string
		Expires               time.Time
		Berth                 pod.Status
	}
	testutil.RequireNoError(t, json.Unmarshal(first.Value, &doc))
	hasNames := doc.ID == "web" && doc.Service == "web" && doc.Node == "n1"
	if !hasNames || time.Until(doc.Expires) < 24*time.Hour || doc.Berth.RevisionHash != pod.ComputeHash("v1") {
		t.Errorf("unexpected health document %s", first.Value)
	}

	// Pull progress is not part of the health document.
	agent.EditStatus("web", func(status *pod.Status) { status.Pull = &pod.PullProgress{DownloadedBytes: 1} })
	waitForSync(store)
	store.WaitForSubstring("health/marker/n1", "passing")
	if current := store.WaitForValue("health/web/n1", string(first.Value)); current.ModifyIndex != first.ModifyIndex {
		t.Error("unchanged health was written again")
	}

	_, err := store.Client.Session().Destroy(first.Session, nil)
	testutil.RequireNoError(t, err)
	agent.EditStatus("web", func(status *pod.Status) { status.Ready = false })
	second := store.WaitForSubstring("health/web/n1", `"Status":"critical"`)
	if second.Session == "" || second.Session == first.Session {
		t.Errorf("health is held by session %q after %q was lost", second.Session, first.Session)
	}
	store.WaitForSubstring("health/marker/n1", "passing")

	agent.Stop()
	store.WaitForAbsence("health/web/n1")

	// The session of a killed agent still holds the key when the next agent starts.
	staleSession, _, err := store.Client.Session().CreateNoChecks(nil, nil)
	testutil.RequireNoError(t, err)
	_, _, err = store.Client.KV().Acquire(&api.KVPair{Key: "health/web/n1", Session: staleSession}, nil)
	testutil.RequireNoError(t, err)
	agent.Start()
	held := store.WaitForSubstring("health/web/n1", "passing")
	entry, _, err := store.Client.Session().Info(held.Session, nil)
	if err != nil || entry.TTL != "15s" || entry.Behavior != api.SessionBehaviorDelete {
		t.Errorf("expected a session with a TTL of 15s and the delete behavior, got %+v, %v", entry, err)
	}
}

func TestNode_UUIDPod(t *testing.T) {
	t.Parallel()
	store, agent := consulnode.StartWithWebPod(t)
	const id = "0a1b2c3d-0000-4000-8000-123456789abc"
	const index, statusKey = `{"pod_key":"` + id + `"}`, "status/pods/" + id + "/preparer"
	store.Put("intent/n1/"+id, index)
	waitForSync(store) // a missing manifest does not block other pods
	store.Put("pods/"+id, `{"manifest":"id: job","node":"n1"}`)
	agent.WaitForPods(id+"=id: job", "marker=here", "web=v1")
	store.WaitForValue("reality/n1/"+id, index)

	agent.EditStatus(id, func(status *pod.Status) {
		status.Containers = []pod.ContainerStatus{{Name: "app__launch", FinishedAt: new(time.Now()), ExitCode: new(137)}}
	})
	store.WaitForSubstring(statusKey, `"exit_code":-1,"exit_status":9}}],"status":"launched","manifest":"id: job"`)
	store.WaitForAbsence("health/" + id + "/n1")

	store.DeleteTree("intent/n1/" + id)
	store.WaitForSubstring(statusKey, `"exit_status":9}}],"status":"removed"`)
	store.WaitForAbsence("reality/n1/" + id)
}
