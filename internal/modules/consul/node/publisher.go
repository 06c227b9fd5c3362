package node

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/hashicorp/consul/api"

	"berth/internal/api/consulkv"
	"berth/internal/platform/retry"
	"berth/internal/platform/syncutil"
	"berth/internal/pod"
)

const (
	// verifyInterval is how often the health keys are read back to detect a deletion. They share no prefix that could be watched.
	verifyInterval        = time.Minute
	maxWriteRetryInterval = 5 * time.Second
)

// healthPublisher writes the health keys of a node's pods under one session at a time, with at most one write in flight.
type healthPublisher struct {
	*Node
	verifyRequested syncutil.Notifier
	errorLog        errorLogger
	limiters        map[pod.Name]*flapLimiter
	// written is the content of the keys that the current session holds. The zero Health means that the content is unknown.
	written map[pod.Name]consulkv.Health
}

func newHealthPublisher(n *Node, verifyRequested syncutil.Notifier) *healthPublisher {
	return &healthPublisher{
		Node:            n,
		verifyRequested: verifyRequested,
		errorLog:        errorLogger{log: n.log, task: "health"},
		limiters:        map[pod.Name]*flapLimiter{},
	}
}

// run publishes health until ctx is done, and opens a new session whenever the current one is lost.
func (p *healthPublisher) run(ctx context.Context) {
	backoff := retry.NewJitteredBackoff(consulkv.InitialRetryInterval, consulkv.MaxRetryInterval)
	for {
		start := time.Now()
		sessionCtx, session, err := consulkv.OpenSession(ctx, p.client, "berth node "+p.name)
		if err == nil {
			p.written = map[pod.Name]consulkv.Health{}
			err = p.publishWithSession(sessionCtx, session.ID)
			session.Close()
		}
		p.errorLog.logResult(ctx, err)
		if time.Since(start) > consulkv.MaxRetryInterval {
			backoff.Reset()
		}
		if !backoff.Sleep(ctx) {
			return
		}
	}
}

// publishWithSession publishes each change until the session is lost or ctx is done.
func (p *healthPublisher) publishWithSession(ctx context.Context, sessionID string) error {
	backoff := retry.NewJitteredBackoff(consulkv.InitialRetryInterval, maxWriteRetryInterval)
	verifyTicker := time.NewTicker(verifyInterval)
	defer verifyTicker.Stop()
	for {
		changed := p.agent.Changed()
		delay, err := p.publishChanges(ctx, sessionID)
		if errors.Is(err, consulkv.ErrSessionLost) {
			return err
		}
		p.errorLog.logResult(ctx, err)
		if err != nil && ctx.Err() == nil {
			// Only failures are tracked. A success would overwrite the syncer's last error in the module's status.
			_ = p.agent.Track(func() error { return err })
			delay = backoff.Next()
			changed = nil
		} else {
			backoff.Reset()
		}
		var retryTimer <-chan time.Time
		if delay > 0 {
			retryTimer = time.After(delay)
		}
		select {
		case <-changed:
		case <-retryTimer:
		case <-p.verifyRequested:
			p.verifyKeys(ctx, sessionID)
		case <-verifyTicker.C:
			p.verifyKeys(ctx, sessionID)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// publishChanges writes and deletes the health keys that differ from the pods' statuses. A non-zero delay is the time after
// which it must be called again even without a status change.
func (p *healthPublisher) publishChanges(ctx context.Context, sessionID string) (delay time.Duration, err error) {
	present := map[pod.Name]bool{}
	for _, status := range p.agent.ListStatuses() {
		name := status.Name
		if consulkv.IsUUID(name) {
			continue
		}
		present[name] = true
		if p.limiters[name] == nil {
			p.limiters[name] = &flapLimiter{}
		}
		health, recheckDelay := p.limiters[name].filterHealth(time.Now(), consulkv.NewHealth(&status))
		if recheckDelay > 0 && (delay == 0 || recheckDelay < delay) {
			delay = recheckDelay
		}
		if health != p.written[name] {
			err = errors.Join(err, p.writeHealth(ctx, sessionID, name, health))
		}
	}
	maps.DeleteFunc(p.limiters, func(name pod.Name, _ *flapLimiter) bool { return !present[name] })
	for name := range p.written {
		if !present[name] {
			err = errors.Join(err, p.deleteHealth(ctx, name))
		}
	}
	return delay, err
}

func (p *healthPublisher) writeHealth(ctx context.Context, sessionID string, name pod.Name, health consulkv.Health) error {
	value, err := health.Encode(p.name, name, time.Now())
	if err != nil {
		return err
	}
	key := consulkv.HealthKey(p.name, name)
	lock := &api.KVTxnOp{Verb: api.KVLock, Key: key, Value: value, Session: sessionID}
	ops := []*api.KVTxnOp{lock}
	if p.written[name] == (consulkv.Health{}) {
		// The session of a killed agent holds the key until its TTL expires. Deleting the key releases it.
		ops = []*api.KVTxnOp{{Verb: api.KVDelete, Key: key}, lock}
	}
	p.written[name] = consulkv.Health{}
	if _, err := consulkv.RunTransaction(ctx, p.client, ops...); err != nil {
		if txnErr, ok := errors.AsType[consulkv.TransactionError](err); ok && txnErr.IsInvalidSession() {
			return consulkv.ErrSessionLost
		}
		return err
	}
	p.written[name] = health
	return nil
}

func (p *healthPublisher) deleteHealth(ctx context.Context, name pod.Name) error {
	_, err := consulkv.RunTransaction(ctx, p.client, &api.KVTxnOp{Verb: api.KVDelete, Key: consulkv.HealthKey(p.name, name)})
	if err == nil {
		delete(p.written, name)
	}
	return err
}

// verifyKeys marks each key that is missing, modified or held by another session as unknown, so that it is written again.
func (p *healthPublisher) verifyKeys(ctx context.Context, sessionID string) {
	for name, expected := range p.written {
		pair, err := consulkv.GetKey(ctx, p.client, consulkv.HealthKey(p.name, name))
		if err != nil {
			return
		}
		if pair == nil || pair.Session != sessionID || !expected.Matches(pair.Value) {
			p.written[name] = consulkv.Health{}
		}
	}
}
