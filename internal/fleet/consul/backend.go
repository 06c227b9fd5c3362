// Package consul implements fleet.Backend with Consul's key-value store.
//
// Every write is a transaction that checks the pod's rollout lock, so no write is applied after the lock is lost.
package consul

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/hashicorp/consul/api"

	"berth/internal/api/consulkv"
	"berth/internal/platform/retry"
	"berth/internal/pod"
)

const (
	// maxWatches keeps a rollout below Consul's default limit of 200 connections per client.
	maxWatches = 64
	// maxTransactionOps is Consul's limit of operations per transaction.
	maxTransactionOps = 64
	// retryTimeout is how long a request is retried during a leader election or an outage.
	retryTimeout     = time.Minute
	maxRetryInterval = 2 * time.Second
)

// Backend is a set of Consul nodes, for a rollout of one pod or application.
type Backend struct {
	client *api.Client
	// id is the last segment of the intent keys; see consulkv.IDFromKey.
	id        pod.Name
	nodeNames []string
	// watchSlots is a semaphore that limits concurrent blocking queries to maxWatches.
	watchSlots    chan struct{}
	lockSessionID string
}

// NewBackend selects nodes or, if that is empty, the nodes that have an intent key with the ID id. An empty id selects
// every pod, and makes the Backend usable only for reads.
func NewBackend(ctx context.Context, config consulkv.Config, id pod.Name, nodes []string) (*Backend, error) {
	for _, node := range nodes {
		if err := consulkv.ValidateNodeName(node); err != nil {
			return nil, err
		}
	}
	client, err := consulkv.NewClient(config)
	if err != nil {
		return nil, err
	}
	// Fail now on a wrong address or token. Later requests would retry the error until retryTimeout.
	query, cancel := consulkv.NewBlockingQuery(ctx, 0, 0)
	defer cancel()
	if _, err := client.Status().LeaderWithQueryOptions(query); err != nil {
		return nil, fmt.Errorf("connect to Consul: %w", err)
	}
	nodes = slices.Compact(slices.Sorted(slices.Values(nodes)))
	return &Backend{client: client, id: id, nodeNames: nodes, watchSlots: make(chan struct{}, maxWatches)}, nil
}

// Source implements fleet.Backend.
func (b *Backend) Source() pod.Source { return pod.SourceConsul }

func newRetryPolicy() retry.Policy {
	return retry.Policy{
		InitialInterval: consulkv.InitialRetryInterval,
		MaxInterval:     maxRetryInterval,
		MaxElapsedTime:  retryTimeout,
		IsRetryable:     func(err error) bool { return !consulkv.IsPermanent(err) },
	}
}

// addMetadataKeys adds the metadata equivalents of an intent key to keys: the manifest, and the restart token from flags.
func addMetadataKeys(keys map[string]string, id pod.Name, manifest string, flags uint64) {
	keys[consulkv.KeyFromID(id)] = manifest
	if flags != 0 {
		keys[pod.KeyRestartPrefix+string(consulkv.NameFromID(id))] = strconv.FormatUint(flags, 10)
	}
}
