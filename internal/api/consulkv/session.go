package consulkv

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"

	"berth/internal/platform/syncutil"
)

const (
	// sessionTTL is the minimum lifetime of a session that is not renewed. Consul may take twice as long to expire it.
	sessionTTL = 15 * time.Second
	// renewRetryInterval is the delay after a failed renewal.
	renewRetryInterval    = time.Second
	sessionDestroyTimeout = 2 * time.Second
)

// ErrSessionLost means that a session expired or was destroyed.
var ErrSessionLost = errors.New("the Consul session expired or was destroyed")

// Session is a Consul session that is renewed until it is closed or lost. Consul deletes its keys when it ends.
type Session struct {
	ID       string
	client   *api.Client
	cancel   context.CancelCauseFunc
	monitors sync.WaitGroup
}

// OpenSession creates a session, and returns a child of ctx that is canceled when the session ends.
func OpenSession(ctx context.Context, client *api.Client, name string) (context.Context, *Session, error) {
	requestCtx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	// With the default health check, the session would end when the Consul agent that created it fails.
	id, _, err := client.Session().CreateNoChecks(&api.SessionEntry{
		Name:      name,
		TTL:       sessionTTL.String(),
		Behavior:  api.SessionBehaviorDelete,
		LockDelay: time.Millisecond,
	}, new(api.WriteOptions).WithContext(requestCtx))
	if err != nil {
		return nil, nil, fmt.Errorf("create a session: %w", err)
	}
	s := &Session{ID: id, client: client}
	ctx, s.cancel = context.WithCancelCause(ctx)
	s.StartMonitor(func() error { return s.keepAlive(ctx) })
	return ctx, s, nil
}

// StartMonitor runs monitor in a goroutine, and cancels the session's context with the error that it returns.
// monitor must return once that context is done, because Close waits for it.
func (s *Session) StartMonitor(monitor func() error) {
	s.monitors.Go(func() { s.cancel(monitor()) })
}

// keepAlive renews the session until ctx is done or the session is lost.
func (s *Session) keepAlive(ctx context.Context) error {
	renewedAt := time.Now()
	delay := sessionTTL / 2
	for syncutil.Sleep(ctx, delay) {
		requestCtx, cancel := context.WithTimeout(ctx, sessionTTL/3)
		entry, _, err := s.client.Session().Renew(s.ID, new(api.WriteOptions).WithContext(requestCtx))
		cancel()
		switch {
		case err == nil && entry == nil:
			return ErrSessionLost
		case err == nil:
			renewedAt = time.Now()
			delay = sessionTTL / 2
		case time.Since(renewedAt) > 2*sessionTTL:
			return fmt.Errorf("%w: %w", ErrSessionLost, err)
		default:
			delay = renewRetryInterval
		}
	}
	return ctx.Err()
}

// Close stops the monitors and destroys the session.
func (s *Session) Close() {
	s.cancel(nil)
	s.monitors.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), sessionDestroyTimeout)
	defer cancel()
	_, _ = s.client.Session().Destroy(s.ID, new(api.WriteOptions).WithContext(ctx)) // on failure, the TTL expires the session
}
