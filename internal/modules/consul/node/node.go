// Package node is the agent's side of Consul: it reads a node's intent keys, and publishes its reality and health keys.
//
// A running pod is removed only if one consistent read shows its intent key missing and its reality key unchanged. An
// outage, a wiped store or a restored snapshot therefore removes no pod. Reality is written only in a transaction that
// checks the intent key's index. Health keys are held by a session, so Consul deletes them when the node fails.
package node

import (
	"context"
	"log/slog"
	"sync"

	"github.com/hashicorp/consul/api"

	"berth/internal/api/consulkv"
	"berth/internal/platform/syncutil"
	"berth/internal/pod"
)

// Agent holds the callbacks through which a Node accesses the rest of the agent. They may be called concurrently.
type Agent struct {
	// SetIntents receives a complete snapshot: the manifests by ID (see consulkv.KeyFromID), and the tokens by metadata key.
	SetIntents func(manifests map[pod.Name]string, tokens map[string]string)
	// ListOwnedPods returns the ID of every pod and application whose source is Consul, including those being removed. The map
	// value is the manifest of the launched revision, or "" if none was launched.
	ListOwnedPods func() map[pod.Name]string
	// ListStatuses returns the status of every pod, whatever its source.
	ListStatuses func() []pod.Status
	// Changed returns a channel that is closed at the next change of the result of ListOwnedPods or ListStatuses.
	Changed func() <-chan struct{}
	// Track calls operation and counts it in the module's metrics.
	Track func(operation func() error) error
}

// Node synchronizes one machine with its keys in Consul.
type Node struct {
	client    *api.Client
	name      string
	statePath string
	agent     Agent
	log       *slog.Logger
}

// New validates config and name without connecting. The node persists its observations of Consul in the file statePath.
func New(config consulkv.Config, name, statePath string, agent Agent, log *slog.Logger) (*Node, error) {
	if err := consulkv.ValidateNodeName(name); err != nil {
		return nil, err
	}
	client, err := consulkv.NewClient(config)
	if err != nil {
		return nil, err
	}
	return &Node{client: client, name: name, statePath: statePath, agent: agent, log: log}, nil
}

// Run delivers intent and publishes reality and health until ctx is done. It then deletes the node's health keys.
func (n *Node) Run(ctx context.Context) {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	dirty := syncutil.NewNotifier()
	verifyRequested := syncutil.NewNotifier()
	tasks.Go(func() { n.watchPrefix(ctx, consulkv.IntentPrefix(n.name), dirty) })
	tasks.Go(func() { n.watchPrefix(ctx, consulkv.RealityPrefix(n.name), dirty) })
	tasks.Go(func() { newHealthPublisher(n, verifyRequested).run(ctx) })
	newSyncer(n, verifyRequested).run(ctx, dirty)
}

// errorLogger logs the first of consecutive errors, and the first success after them.
type errorLogger struct {
	log     *slog.Logger
	task    string
	failing bool
}

func (l *errorLogger) logResult(ctx context.Context, err error) {
	switch {
	case ctx.Err() != nil:
		return
	case err != nil && !l.failing:
		l.log.Warn("Consul sync failed; retrying with backoff", "task", l.task, "error", err)
	case err == nil && l.failing:
		l.log.Info("Consul sync recovered", "task", l.task)
	}
	l.failing = err != nil
}
