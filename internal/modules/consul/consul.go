// Package consul is the module that reads manifests from Consul, and writes the pods' reality and health there.
package consul

import (
	"context"
	"maps"

	"berth/internal/api/consulkv"
	"berth/internal/intent"
	"berth/internal/manager"
	"berth/internal/modules/consul/node"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler"
)

const id = "consul"

// Config holds the module's settings.
type Config struct {
	Enabled   bool
	Client    consulkv.Config
	NodeName  string
	StateFile string
}

// Module connects the agent to Consul.
type Module struct {
	scope   manager.Scope
	config  Config
	intents *intent.Cache
	pods    *reconciler.Snapshots
}

// New returns the module.
func New(modules *manager.Manager, config Config, intents *intent.Cache, pods *reconciler.Snapshots) *Module {
	return &Module{scope: modules.NewScope(id), config: config, intents: intents, pods: pods}
}

// Describe returns the module's definition.
func (m *Module) Describe() *manager.Module {
	return &manager.Module{
		ID: id, Description: "Reads manifests from Consul, and reports reality and health there", Enabled: &m.config.Enabled, Setup: m.startNode,
	}
}

func (m *Module) startNode(context.Context, any) error {
	agent := node.Agent{
		SetIntents: m.setIntents, ListOwnedPods: m.listOwnedPods, ListStatuses: m.pods.ListStatuses,
		Changed: m.pods.Changed, Track: m.scope.Track,
	}
	consulNode, err := node.New(m.config.Client, m.config.NodeName, m.config.StateFile, agent, m.scope.Log())
	if err != nil {
		return err
	}
	m.scope.Go(func(ctx context.Context) error {
		consulNode.Run(ctx)
		return nil
	})
	return nil
}

func (m *Module) setIntents(manifests map[pod.Name]string, tokens map[string]string) {
	snapshot := intent.Snapshot{}
	for id, manifest := range manifests {
		snapshot[consulkv.KeyFromID(id)] = manifest
	}
	maps.Copy(snapshot, tokens)
	m.intents.SetSnapshot(pod.SourceConsul, snapshot)
}

func (m *Module) listOwnedPods() map[pod.Name]string {
	return listRunningManifests(m.pods.ListRecords())
}

// listRunningManifests returns, by Consul ID, the current manifest of each pod and application whose source is Consul, or ""
// for one that has no revision. If the pods of an application run different values, it returns the latest of them.
func listRunningManifests(records []*lifecycle.Record) map[pod.Name]string {
	manifests := map[pod.Name]string{}
	ranks := map[pod.Name]int{}
	for _, record := range records {
		if record.Source != pod.SourceConsul {
			continue
		}
		id := record.Name
		if application := record.Membership.Application; application != "" {
			id = consulkv.IDFromKey(pod.KeyApplicationPrefix + string(application))
		}
		if rank, manifest := rankCurrentManifest(record); rank > ranks[id] {
			ranks[id] = rank
			manifests[id] = manifest
		}
	}
	return manifests
}

// rankCurrentManifest returns the current manifest of record, with a positive rank that is higher for a later manifest.
func rankCurrentManifest(record *lifecycle.Record) (rank int, manifest string) {
	switch current := record.Current; {
	case current == nil:
		return 1, ""
	case current.IntentHash == record.IntentHash && record.Deletion.Phase == lifecycle.DeletionNone:
		return 4, current.Manifest
	case record.Rollback == nil && record.Pin == nil && record.Deletion.Phase == lifecycle.DeletionNone:
		return 3, current.Manifest
	default:
		return 2, current.Manifest
	}
}
