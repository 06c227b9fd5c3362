package node

import (
	"context"
	"errors"
	"time"

	"github.com/hashicorp/consul/api"

	"berth/internal/api/consulkv"
	"berth/internal/platform/syncutil"
	"berth/internal/pod"
)

// shutdownWriteTimeout is how long a reality write that is in flight may continue after its context is canceled.
const shutdownWriteTimeout = 2 * time.Second

// syncReality makes the reality keys match the launched revisions, and deletes the key state of removed pods.
func (s *syncer) syncReality(ctx context.Context) error {
	owned := s.agent.ListOwnedPods()
	var errs []error
	for name, runningManifest := range owned {
		if intent := s.intents[name]; intent != nil && runningManifest != "" {
			errs = append(errs, s.writeRealityKey(ctx, name, intent, runningManifest))
		}
	}
	for name, reality := range s.realities {
		if _, isOwned := owned[name]; !isOwned {
			errs = append(errs, s.deleteRealityKey(ctx, name, reality))
		}
	}
	for name := range s.state.pods {
		if _, isOwned := owned[name]; !isOwned && s.intents[name] == nil && !isMemberName(name, s.manifests) {
			delete(s.state.pods, name)
		}
	}
	return errors.Join(errs...)
}

// writeRealityKey sets the pod's reality key to runningManifest, in a transaction that requires intent to be unmodified.
func (s *syncer) writeRealityKey(ctx context.Context, name pod.Name, intent *api.KVPair, runningManifest string) error {
	value := runningManifest
	if isUUIDIndex(name, intent.Value) {
		value = string(intent.Value)
		if err := s.writeLaunchedStatus(ctx, name, runningManifest); err != nil {
			return err
		}
	}
	reality := s.realities[name]
	// A reality key that is older than the intent key is recreated, to get a new create index. See keyState.RealityCreateIndex.
	predatesIntent := getCreateIndex(reality) < intent.CreateIndex
	if !predatesIntent && string(reality.Value) == value {
		return nil
	}
	key := consulkv.RealityKey(s.name, name)
	ops := []*api.KVTxnOp{{Verb: api.KVCheckIndex, Key: intent.Key, Index: intent.ModifyIndex}}
	if predatesIntent {
		s.verifyRequested.Notify()
		ops = append(ops, &api.KVTxnOp{Verb: api.KVDelete, Key: key})
	}
	set := &api.KVTxnOp{Verb: api.KVSet, Key: key}
	if len(value) <= consulkv.MaxTransactionValueBytes {
		set.Value = []byte(value)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	// The response must be read even during shutdown. Without the new create index, confirmRemoval would reject the key.
	writeCtx, cancelWrite := syncutil.WithGracePeriod(ctx, shutdownWriteTimeout)
	defer cancelWrite()
	results, err := consulkv.RunTransaction(writeCtx, s.client, append(ops, set)...)
	if txnErr, ok := errors.AsType[consulkv.TransactionError](err); ok && txnErr.Operation == ops[0] && !consulkv.IsPermanent(err) {
		return nil // the intent key has changed, and its watch will trigger another sync
	}
	if err != nil {
		return err
	}
	written := results[len(results)-1]
	written.Value = []byte(value)
	s.realities[name] = written
	state := s.state.pods[name]
	state.RealityCreateIndex = written.CreateIndex
	s.state.pods[name] = state
	if set.Value != nil {
		return nil
	}

	// The value exceeds the transaction limit, so the key was written empty. Set it if the key is unmodified since then.
	ctx, cancel := context.WithTimeout(ctx, consulkv.RequestTimeout)
	defer cancel()
	_, _, err = s.client.KV().CAS(written, new(api.WriteOptions).WithContext(ctx))
	return err
}

func (s *syncer) deleteRealityKey(ctx context.Context, name pod.Name, reality *api.KVPair) error {
	if isUUIDIndex(name, reality.Value) {
		if err := s.writeRemovedStatus(ctx, name); err != nil {
			return err
		}
	}
	if _, err := consulkv.RunTransaction(ctx, s.client, &api.KVTxnOp{Verb: api.KVDelete, Key: reality.Key}); err != nil {
		return err
	}
	delete(s.realities, name)
	return nil
}
