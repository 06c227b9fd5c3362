package node

import (
	"context"
	"errors"
	"time"
	"unicode/utf8"

	"github.com/hashicorp/consul/api"

	"berth/internal/api/consulkv"
	"berth/internal/platform/retry"
	"berth/internal/platform/syncutil"
	"berth/internal/pod"
)

// syncer delivers intent from Consul to the agent, and writes reality back to Consul.
type syncer struct {
	*Node
	state *stateFile
	// verifyRequested tells the healthPublisher to verify its keys, after a sign of data loss in Consul.
	verifyRequested syncutil.Notifier

	// intents and realities are the node's keys as last read or written.
	intents, realities map[pod.Name]*api.KVPair
	// tokenValues are the values of the node's token keys as last read, by Consul key.
	tokenValues map[string]string
	// manifests and tokens are the last snapshot passed to Agent.SetIntents.
	manifests map[pod.Name]string
	tokens    map[string]string
	// retainedPods are the pods that keep running although their intent keys are missing.
	retainedPods map[pod.Name]bool
	// uuidPodStatuses are the status documents of UUID pods as last written.
	uuidPodStatuses map[pod.Name]string
}

func newSyncer(n *Node, verifyRequested syncutil.Notifier) *syncer {
	state, err := loadStateFile(n.statePath)
	if err != nil {
		n.log.Warn("cannot read the Consul state file; starting with empty state", "path", n.statePath, "error", err)
	}
	return &syncer{Node: n, state: state, verifyRequested: verifyRequested, uuidPodStatuses: map[pod.Name]string{}}
}

// run syncs after each change in the agent and each notification from dirty, until ctx is done.
func (s *syncer) run(ctx context.Context, dirty syncutil.Notifier) {
	backoff := retry.NewJitteredBackoff(consulkv.InitialRetryInterval, consulkv.MaxRetryInterval)
	errorLog := errorLogger{log: s.log, task: "intent and reality"}
	needsRead := true
	for {
		changed := s.agent.Changed()
		err := s.agent.Track(func() error {
			if needsRead {
				if err := s.readKeys(ctx); err != nil {
					changed = nil // a change in the agent cannot fix a failed read, so wait for the backoff
					return err
				}
			}
			return s.syncKeys(ctx, needsRead)
		})
		errorLog.logResult(ctx, err)
		needsRead = err != nil
		var retryTimer <-chan time.Time
		if err != nil {
			retryTimer = time.After(backoff.Next())
		} else {
			backoff.Reset()
		}
		select {
		case <-dirty:
			needsRead = true
		case <-changed:
		case <-retryTimer:
		case <-ctx.Done():
			return
		}
	}
}

// syncKeys delivers intent if newlyRead is true, writes reality and saves the state file. It continues after an error, so
// that one pod's keys cannot block another's.
func (s *syncer) syncKeys(ctx context.Context, newlyRead bool) error {
	var deliverErr error
	if newlyRead {
		deliverErr = s.deliverIntents(ctx)
	}
	realityErr := s.syncReality(ctx)
	return errors.Join(deliverErr, realityErr, s.state.save())
}

// readKeys reads the node's intent and reality keys in one transaction, which gives a consistent snapshot.
func (s *syncer) readKeys(ctx context.Context) error {
	pairs, err := consulkv.RunTransaction(ctx, s.client,
		&api.KVTxnOp{Verb: api.KVGetTree, Key: consulkv.IntentPrefix(s.name)},
		&api.KVTxnOp{Verb: api.KVGetTree, Key: consulkv.RealityPrefix(s.name)})
	if err != nil {
		return err
	}
	if len(pairs) == 0 {
		// The result is also empty if the ACL token may read no key. GetKey fails in that case.
		if _, err := consulkv.GetKey(ctx, s.client, consulkv.IntentPrefix(s.name)); err != nil {
			return err
		}
	}
	s.intents = map[pod.Name]*api.KVPair{}
	s.realities = map[pod.Name]*api.KVPair{}
	s.tokenValues = map[string]string{}
	for _, pair := range pairs {
		if _, _, _, isToken := consulkv.SplitTokenKey(pair.Key); isToken {
			s.storeTokenValue(pair)
			continue
		}
		keys := s.intents
		_, id, ok := consulkv.SplitKey(pair.Key, consulkv.IntentRoot)
		if !ok {
			keys = s.realities
			_, id, _ = consulkv.SplitKey(pair.Key, consulkv.RealityRoot)
		}
		if name, err := pod.ParseName(id); err == nil {
			keys[name] = pair
		} else if pair.Key != consulkv.IntentPrefix(s.name) && pair.Key != consulkv.RealityPrefix(s.name) {
			s.log.Warn("ignoring a Consul key with an invalid pod name", "key", pair.Key)
		}
	}
	return nil
}

func (s *syncer) storeTokenValue(pair *api.KVPair) {
	// A token is stored and published as JSON, which would alter invalid UTF-8.
	if len(pair.Value) > consulkv.MaxTokenBytes || !utf8.Valid(pair.Value) {
		s.log.Warn("ignoring a token that is too long or is not UTF-8", "key", pair.Key, "max_bytes", consulkv.MaxTokenBytes)
		return
	}
	s.tokenValues[pair.Key] = string(pair.Value)
}
