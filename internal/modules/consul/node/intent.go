package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/hashicorp/consul/api"

	"berth/internal/api/consulkv"
	"berth/internal/pod"
)

// deliverIntents passes the agent a snapshot of the intent keys, plus the running pods whose keys are missing without a
// confirmed removal. The snapshot is complete even if an error is returned: an affected pod keeps its previous manifest.
func (s *syncer) deliverIntents(ctx context.Context) error {
	owned := s.agent.ListOwnedPods()
	manifests := map[pod.Name]string{}
	retained := map[pod.Name]bool{}
	var errs []error
	retainManifest := func(name pod.Name) {
		if manifest := cmp.Or(s.manifests[name], owned[name]); manifest != "" {
			manifests[name] = manifest
		}
	}

	for name, intent := range s.intents {
		state := s.state.pods[name]
		state.RemovalConfirmed = false
		state.RealityCreateIndex = getCreateIndex(s.realities[name])
		state.RestartTokens = appendNewToken(state.RestartTokens, intent.Flags)
		s.state.pods[name] = s.addTokenValues(name, state)
		if manifest, err := s.resolveManifest(ctx, name, intent); err != nil {
			errs = append(errs, err)
			retainManifest(name)
		} else {
			manifests[name] = manifest
		}
	}
	for name, runningManifest := range owned {
		// A pod that never launched has no reality key, and is removed without confirmation.
		if s.intents[name] != nil || runningManifest == "" {
			continue
		}
		removed, err := s.confirmRemoval(ctx, name)
		errs = append(errs, err)
		if removed {
			continue
		}
		retainManifest(name)
		retained[name] = true
		if !s.retainedPods[name] {
			s.verifyRequested.Notify()
			s.log.Warn("retaining a pod whose Consul keys were lost; write its intent key again", "pod", name)
		}
	}
	s.retainedPods = retained

	tokens := s.collectTokens(manifests)
	if s.manifests == nil || !maps.Equal(manifests, s.manifests) || !maps.Equal(tokens, s.tokens) {
		s.manifests = manifests
		s.tokens = tokens
		s.agent.SetIntents(maps.Clone(manifests), maps.Clone(tokens))
	}
	return errors.Join(errs...)
}

// confirmRemoval reports whether the missing intent key of a running pod was deleted deliberately. That requires the
// reality key to exist with the create index that was last observed together with the intent key.
func (s *syncer) confirmRemoval(ctx context.Context, name pod.Name) (bool, error) {
	state, known := s.state.pods[name]
	reality := s.realities[name]
	switch {
	case state.RemovalConfirmed:
	case reality == nil || known && reality.CreateIndex != state.RealityCreateIndex:
		state.RealityCreateIndex = 0
	default:
		// A prefix query omits keys that the ACL token may not read. GetKey fails instead.
		key := consulkv.IntentKey(s.name, name)
		intent, err := consulkv.GetKey(ctx, s.client, key)
		if err != nil {
			return false, err
		}
		if intent != nil {
			return false, fmt.Errorf("confirm the deletion of %s: the key was recreated", key)
		}
		state.RemovalConfirmed = true
	}
	s.state.pods[name] = state
	return state.RemovalConfirmed, nil
}

func getCreateIndex(pair *api.KVPair) uint64 {
	if pair == nil {
		return 0
	}
	return pair.CreateIndex
}
