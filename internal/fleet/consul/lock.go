package consul

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/consul/api"

	"berth/internal/api/consulkv"
	"berth/internal/platform/errdefs"
	"berth/internal/platform/syncutil"
)

// lockWatchRetryInterval is the delay after a failed query of the lock key.
const lockWatchRetryInterval = time.Second

// ErrLockLost means that the rollout lock expired or was deleted.
var ErrLockLost = errors.New("the rollout lost its lock in Consul")

// Lock acquires the pod's rollout lock, or returns an error that names its holder. holder describes the caller to other
// rollouts. lockCtx is canceled if the lock is lost.
func (b *Backend) Lock(ctx context.Context, holder string) (lockCtx context.Context, unlock func(), err error) {
	session, err := newRetryPolicy().RetryValue(ctx, func() (session *consulkv.Session, err error) {
		lockCtx, session, err = consulkv.OpenSession(ctx, b.client, "berth rollout "+string(b.id))
		return session, err
	})
	if err != nil {
		return nil, nil, err
	}
	key := consulkv.RolloutLockKey(b.id)
	err = newRetryPolicy().Retry(lockCtx, func() error { return b.acquireLock(lockCtx, key, holder, session.ID) })
	if err != nil {
		session.Close()
		return nil, nil, err
	}
	b.lockSessionID = session.ID
	session.StartMonitor(func() error { return b.watchLock(lockCtx, key) })
	return lockCtx, session.Close, nil
}

func (b *Backend) acquireLock(ctx context.Context, key, holder, session string) error {
	_, err := consulkv.RunTransaction(ctx, b.client, &api.KVTxnOp{Verb: api.KVLock, Key: key, Value: []byte(holder), Session: session})
	if _, aborted := errors.AsType[consulkv.TransactionError](err); aborted && !consulkv.IsPermanent(err) {
		if lock, _ := consulkv.GetKey(ctx, b.client, key); lock != nil && lock.Session != "" {
			return errdefs.Permanent(fmt.Errorf("another rollout of %s is in progress (%s): wait for it, or stop it by deleting the key %s",
				b.describeSubject(), lock.Value, key))
		}
	}
	return err
}

// watchLock returns ErrLockLost once the backend's session no longer holds key. It retries failed queries indefinitely,
// because the session's renewal detects an outage.
func (b *Backend) watchLock(ctx context.Context, key string) error {
	for index := uint64(0); ctx.Err() == nil; {
		query, cancel := consulkv.NewBlockingQuery(ctx, index, consulkv.WatchTimeout)
		lock, meta, err := b.client.KV().Get(key, query)
		cancel()
		switch {
		case err != nil:
			index = 0
			syncutil.Sleep(ctx, lockWatchRetryInterval)
		case lock == nil || lock.Session != b.lockSessionID:
			return ErrLockLost
		default:
			index = meta.LastIndex
		}
	}
	return ctx.Err()
}
