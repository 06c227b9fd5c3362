package consul

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/consul/api"

	"berth/internal/api/consulkv"
	"berth/internal/fleet"
	"berth/internal/pod"
)

const reasonNoHealth = "no health in Consul: the node or its agent is down"

// ListNodes implements fleet.Backend. The keys and reports cover only the backend's pod, or all pods if it has none.
func (b *Backend) ListNodes(ctx context.Context) ([]fleet.Node, error) {
	names, err := b.listNodeNames(ctx)
	if err != nil {
		return nil, err
	}
	nodes := make([]fleet.Node, len(names))
	byName := make(map[string]*fleet.Node, len(names))
	prefixes := []string{consulkv.HealthRoot}
	application := b.getApplication()
	if application != "" {
		prefixes[0] += string(application)
	} else if b.id != "" {
		prefixes[0] = consulkv.HealthPrefix(b.id)
	}
	for i, name := range names {
		nodes[i] = fleet.Node{Name: name, Keys: map[string]string{}, Report: fleet.Report{Time: time.Now()}}
		byName[name] = &nodes[i]
		prefixes = append(prefixes, consulkv.IntentKey(name, b.id))
		if application != "" {
			prefixes = append(prefixes, consulkv.IntentKey(name, pod.FormatMemberName(application, "")))
		}
	}

	interner := fleet.StringInterner{}
	for batch := range slices.Chunk(prefixes, maxTransactionOps) {
		var ops []*api.KVTxnOp
		for _, prefix := range batch {
			ops = append(ops, &api.KVTxnOp{Verb: api.KVGetTree, Key: prefix})
		}
		pairs, err := newRetryPolicy().RetryValue(ctx, func() ([]*api.KVPair, error) {
			return consulkv.RunTransaction(ctx, b.client, ops...)
		})
		if err != nil {
			return nil, err
		}
		for _, pair := range pairs {
			if node, id, ok := consulkv.SplitKey(pair.Key, consulkv.IntentRoot); ok && b.includesPod(id) {
				addMetadataKeys(byName[node].Keys, pod.Name(id), interner.Intern(string(pair.Value)), pair.Flags)
			} else if node, name, kind, ok := consulkv.SplitTokenKey(pair.Key); ok && b.includesTokens(name) {
				byName[node].Keys[kind.FormatMetadataKey(consulkv.NameFromID(name))] = string(pair.Value)
			} else if id, node, ok := consulkv.SplitKey(pair.Key, consulkv.HealthRoot); ok && byName[node] != nil {
				if status, err := consulkv.DecodeHealth(pod.Name(id), pair.Value); err == nil {
					byName[node].Report.Pods = append(byName[node].Report.Pods, status)
				}
			}
		}
	}
	for i := range nodes {
		if len(nodes[i].Report.Pods) == 0 && len(nodes[i].ListPods()) > 0 {
			nodes[i].Report = fleet.Report{UnavailableReason: reasonNoHealth}
		}
	}
	return nodes, nil
}

func (b *Backend) includesPod(id string) bool {
	return pod.Name(id) == b.id || b.id == "" && !consulkv.IsUUID(pod.Name(id))
}

func (b *Backend) includesTokens(id pod.Name) bool {
	return b.includesPod(string(id)) || hasMemberPrefix(id, b.getApplication())
}

func (b *Backend) listNodeNames(ctx context.Context) ([]string, error) {
	if len(b.nodeNames) > 0 {
		return b.nodeNames, nil
	}
	keys, err := b.listIntentKeys(ctx)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, key := range keys {
		if node, id, ok := consulkv.SplitKey(key, consulkv.IntentRoot); ok && b.includesPod(id) {
			names = append(names, node)
		}
	}
	if len(names) == 0 {
		pattern := consulkv.IntentKey("NODE", cmp.Or(b.id, "POD"))
		return nil, fmt.Errorf("no key %s in Consul is readable with this token: select the nodes with --node", pattern)
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

func (b *Backend) listIntentKeys(ctx context.Context) ([]string, error) {
	keys, err := newRetryPolicy().RetryValue(ctx, func() ([]string, error) {
		query, cancel := consulkv.NewBlockingQuery(ctx, 0, 0)
		defer cancel()
		keys, _, err := b.client.KV().Keys(consulkv.IntentRoot, "", query)
		return keys, err
	})
	if err != nil {
		return nil, fmt.Errorf("list %s: %w", consulkv.IntentRoot, err)
	}
	return keys, nil
}
