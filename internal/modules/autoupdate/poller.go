package autoupdate

import (
	"context"
	"math/rand/v2"
	"time"

	"berth/internal/manager"
	"berth/internal/platform/syncutil"
	"berth/internal/reconciler/launcher"
	"berth/internal/resource/secret"
)

// jitterDivisor sets the maximum deviation of a delay from the interval: one tenth.
const jitterDivisor = 10

// poller checks one tag periodically. Only its own goroutine uses it.
type poller struct {
	subscription
	scope    manager.Scope
	deps     Dependencies
	onDigest func(digest string) error

	// secrets caches the pull secrets until a check fails, so that a check sends no request to Secret Manager.
	secrets *secret.Set
}

// pollUntilCanceled checks the tag once per interval. The first check is at a random time within the first interval, so
// that VMs that start together do not check together.
func (p *poller) pollUntilCanceled(ctx context.Context) {
	var loggedMessage string
	for delay := rand.N(p.interval); syncutil.Sleep(ctx, delay); delay = addJitter(p.interval) {
		switch err := p.scope.Track(func() error { return p.checkTag(ctx) }); {
		case err == nil:
			loggedMessage = ""
		case err.Error() != loggedMessage:
			loggedMessage = err.Error()
			p.scope.Log().Warn("cannot follow a tag", "image", p.reference, "error", err)
		}
	}
}

func addJitter(interval time.Duration) time.Duration {
	maxDeviation := interval / jitterDivisor
	return interval - maxDeviation + rand.N(2*maxDeviation+1)
}

func (p *poller) checkTag(ctx context.Context) error {
	digest, err := p.resolveDigest(ctx)
	switch {
	case ctx.Err() != nil:
		return nil // No pod follows the tag any more.
	case err != nil:
		return err
	}
	return p.onDigest(digest)
}

func (p *poller) resolveDigest(ctx context.Context) (digest string, err error) {
	if p.secrets == nil && len(p.pullSecrets) > 0 {
		if p.secrets, err = p.deps.FetchPullSecrets(ctx, p.pullSecrets); err != nil {
			return "", err
		}
	}
	digest, err = p.deps.ResolveTag(ctx, p.reference, p.secrets.DockerConfigs())
	if err != nil {
		err = launcher.RedactError(err, p.secrets)
		p.secrets = nil // The secret may have been rotated.
	}
	return digest, err
}
