package consul

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/hashicorp/consul/api"

	"berth/internal/api/consulkv"
	"berth/internal/fleet"
	"berth/internal/platform/errdefs"
	"berth/internal/pod"
)

// ApplyEdit implements fleet.Backend. The caller must hold the lock from Lock.
func (b *Backend) ApplyEdit(ctx context.Context, node string, edit fleet.Edit) error {
	return newRetryPolicy().Retry(ctx, func() error { return b.tryApplyEdit(ctx, node, edit) })
}

// tryApplyEdit makes one read of the pod's keys, and one transaction that fails if the intent key has changed since.
func (b *Backend) tryApplyEdit(ctx context.Context, node string, edit fleet.Edit) error {
	intent, observed, err := b.readPodKeys(ctx, node, edit.Key)
	if err != nil {
		return err
	}
	current := observed.Value(edit.Key)
	if current != edit.To && current != edit.From {
		return errdefs.Permanent(fleet.ErrConflict)
	}
	var ops []*api.KVTxnOp
	if current != edit.To {
		op, err := b.buildIntentOp(ctx, node, intent, edit)
		if err != nil {
			return err
		}
		ops = append(ops, op)
	}
	ops = append(ops, b.buildTokenOps(node, edit)...)
	if len(ops) == 0 {
		return nil
	}
	return b.commitOps(ctx, node, ops)
}

// readPodKeys returns the intent key, which may be nil, and its metadata equivalents. Those include editedKey if it has a token key.
func (b *Backend) readPodKeys(ctx context.Context, node, editedKey string) (*api.KVPair, fleet.Node, error) {
	observed := fleet.Node{Keys: map[string]string{}}
	intent, err := consulkv.GetKey(ctx, b.client, consulkv.IntentKey(node, b.id))
	if err != nil {
		return nil, observed, err
	}
	if intent != nil {
		addMetadataKeys(observed.Keys, b.id, string(intent.Value), intent.Flags)
	}
	for _, kind := range consulkv.ListTokenKinds() {
		name := pod.ClassifyKey(editedKey).PodName
		if kind.FormatMetadataKey(name) != editedKey {
			continue
		}
		token, err := consulkv.GetKey(ctx, b.client, consulkv.TokenKey(node, b.getTokenID(name), kind))
		if err != nil {
			return nil, observed, err
		}
		if token != nil {
			observed.Keys[editedKey] = string(token.Value)
		}
	}
	return intent, observed, nil
}

// buildIntentOp returns the operation of edit on the intent key, which is nil if it does not exist.
func (b *Backend) buildIntentOp(ctx context.Context, node string, intent *api.KVPair, edit fleet.Edit) (*api.KVTxnOp, error) {
	op := &api.KVTxnOp{Verb: api.KVCAS, Key: consulkv.IntentKey(node, b.id)}
	if intent != nil {
		op.Flags = intent.Flags
		op.Index = intent.ModifyIndex
	}
	var err error
	switch kind := pod.ClassifyKey(edit.Key).Kind; {
	case kind.HoldsToken() && intent == nil:
		return nil, errdefs.Permanent(fmt.Errorf("cannot set the token: key %s does not exist", op.Key))
	case kind == pod.KeyKindRestart && b.getTokenID(pod.ClassifyKey(edit.Key).PodName) != b.id:
		return nil, errdefs.Permanent(fmt.Errorf("through Consul, only the whole of %s can be restarted", b.describeSubject()))
	case kind == pod.KeyKindRestart:
		op.Value = intent.Value
		if op.Flags, err = strconv.ParseUint(edit.To.Text, 10, 64); err != nil {
			return nil, errdefs.Permanent(fmt.Errorf("restart token: %w", err))
		}
	case kind.HoldsToken():
		op.Verb = api.KVCheckIndex
	case edit.To.IsSet:
		op.Value = []byte(edit.To.Text)
	default:
		op.Verb = api.KVDeleteCAS
		err = b.checkRemovable(ctx, node)
	}
	if len(op.Value) > consulkv.MaxTransactionValueBytes {
		return nil, errdefs.Permanent(fmt.Errorf("manifest size %d exceeds the Consul transaction limit of %d bytes",
			len(op.Value), consulkv.MaxTransactionValueBytes))
	}
	return op, err
}

// buildTokenOps returns the operations of edit on the token keys.
func (b *Backend) buildTokenOps(node string, edit fleet.Edit) []*api.KVTxnOp {
	var ops []*api.KVTxnOp
	values := edit.GetValues()
	for _, metadataKey := range slices.Sorted(maps.Keys(values)) {
		name := pod.ClassifyKey(metadataKey).PodName
		for _, kind := range consulkv.ListTokenKinds() {
			key := consulkv.TokenKey(node, b.getTokenID(name), kind)
			switch value := values[metadataKey]; {
			case kind.FormatMetadataKey(name) != metadataKey:
			case value.IsSet:
				ops = append(ops, &api.KVTxnOp{Verb: api.KVSet, Key: key, Value: []byte(value.Text)})
			default:
				ops = append(ops, &api.KVTxnOp{Verb: api.KVDelete, Key: key})
			}
		}
	}
	return ops
}

// commitOps applies ops in a transaction that requires the rollout lock and the absence of the node's intent lock.
func (b *Backend) commitOps(ctx context.Context, node string, ops []*api.KVTxnOp) error {
	checkRolloutLock := &api.KVTxnOp{Verb: api.KVCheckSession, Key: consulkv.RolloutLockKey(b.id), Session: b.lockSessionID}
	checkNoIntentLock := &api.KVTxnOp{Verb: api.KVCheckNotExists, Key: consulkv.IntentLockKey(node, b.id)}
	_, err := consulkv.RunTransaction(ctx, b.client, append(ops, checkRolloutLock, checkNoIntentLock)...)
	if txnErr, ok := errors.AsType[consulkv.TransactionError](err); ok && !consulkv.IsPermanent(err) {
		switch txnErr.Operation {
		case checkRolloutLock:
			return errdefs.Permanent(ErrLockLost)
		case checkNoIntentLock:
			return errdefs.Permanent(fmt.Errorf("another tool holds %s", checkNoIntentLock.Key))
		}
	}
	return err
}

// checkRemovable fails while the pod is running without a reality key. The node would then treat the deletion of the
// intent key as data loss, and keep the pod.
func (b *Backend) checkRemovable(ctx context.Context, node string) error {
	reality, err := consulkv.GetKey(ctx, b.client, consulkv.RealityKey(node, b.id))
	if err != nil || reality != nil {
		return err
	}
	pair, err := consulkv.GetKey(ctx, b.client, consulkv.HealthKey(node, b.id))
	if err != nil || pair == nil {
		return err
	}
	if status, _ := consulkv.DecodeHealth(b.id, pair.Value); status.RevisionHash != "" && status.Source == pod.SourceConsul {
		return errors.New("the pod is running, but its node has not written its reality key")
	}
	return nil
}
