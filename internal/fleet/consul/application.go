package consul

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"berth/internal/api/consulkv"
	"berth/internal/fleet"
	"berth/internal/pod"
)

// getApplication returns the application whose intent key the backend edits, or "" if that is a pod's.
func (b *Backend) getApplication() pod.Name {
	name, _ := pod.ApplicationFromKey(string(b.id))
	return name
}

// ResolveApplication makes a backend that was created for a name use an application's keys, if no selected node has a pod's key
// of that name, and one has an application that has the name or whose pods' names begin like it. Call it before any other method.
func (b *Backend) ResolveApplication(ctx context.Context) error {
	if b.id == "" || b.getApplication() != "" {
		return nil
	}
	keys, err := b.listIntentKeys(ctx)
	if err != nil {
		return err
	}
	var longestID pod.Name
	for _, key := range keys {
		node, id, ok := consulkv.SplitKey(key, consulkv.IntentRoot)
		application, isApplication := pod.ApplicationFromKey(id)
		switch {
		case !ok || len(b.nodeNames) > 0 && !slices.Contains(b.nodeNames, node):
		case pod.Name(id) == b.id:
			return nil
		case isApplication && hasMemberPrefix(b.id, application) && len(id) > len(longestID):
			longestID = pod.Name(id)
		}
	}
	if longestID != "" {
		b.id = longestID
	}
	return nil
}

// hasMemberPrefix reports whether name is application, or could be one of its pods.
func hasMemberPrefix(name, application pod.Name) bool {
	return application != "" && strings.HasPrefix(string(name)+"-", string(pod.FormatMemberName(application, "")))
}

// getTokenID returns the ID below which the tokens of name are stored. name is the backend's pod or application, or a member.
func (b *Backend) getTokenID(name pod.Name) pod.Name {
	if name == consulkv.NameFromID(b.id) {
		return b.id
	}
	return name
}

// queryApplicationReport is queryReport for an application. The query blocks on the health keys of all nodes, but lists only the
// names of the pods, so that its response does not grow with the fleet.
func (b *Backend) queryApplicationReport(ctx context.Context, node string, index uint64) (fleet.Report, uint64, error) {
	query, cancel := consulkv.NewBlockingQuery(ctx, index, healthQueryTimeout)
	defer cancel()
	prefixes, meta, err := b.client.KV().Keys(consulkv.HealthRoot+string(b.getApplication()), "/", query)
	if err != nil {
		return fleet.Report{}, 0, err
	}
	report := fleet.Report{Time: time.Now()}
	for batch := range slices.Chunk(prefixes, maxTransactionOps) {
		var ops []*api.KVTxnOp
		for _, prefix := range batch {
			ops = append(ops, &api.KVTxnOp{Verb: api.KVGetTree, Key: prefix + node})
		}
		pairs, err := consulkv.RunTransaction(ctx, b.client, ops...)
		if err != nil {
			return fleet.Report{}, 0, err
		}
		for _, pair := range pairs {
			name, pairNode, _ := consulkv.SplitKey(pair.Key, consulkv.HealthRoot)
			if status, err := consulkv.DecodeHealth(pod.Name(name), pair.Value); err == nil && pairNode == node {
				report.Pods = append(report.Pods, status)
			}
		}
	}
	if len(report.Pods) == 0 {
		report, err = b.explainMissingHealth(ctx, node, b.id)
	}
	return report, meta.LastIndex, err
}

func (b *Backend) describeSubject() string {
	if application := b.getApplication(); application != "" {
		return "application " + string(application)
	}
	return "pod " + string(b.id)
}
