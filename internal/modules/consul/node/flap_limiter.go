package node

import (
	"slices"
	"time"

	"golang.org/x/time/rate"

	"berth/internal/api/consulkv"
	"berth/internal/pod"
)

// Each change of a pod's health consumes a token. Once the bucket is empty, the pod is published as unknown until the
// bucket has recoveryTokens again.
const (
	bucketSize     = 16
	tokenInterval  = 15 * time.Second
	recoveryTokens = 4
)

// flapLimiter limits the write rate of one pod's health. It never delays the result of an update or of a token.
type flapLimiter struct {
	bucket              *rate.Limiter
	observed, published consulkv.Health
	flapping            bool
	// publishedResults lists the update results that have bypassed the empty bucket. Each may do so once.
	publishedResults []pod.UpdateState
}

// filterHealth records the pod's current health and returns the health to publish. A non-zero recheckDelay is the time
// after which the result changes even if health does not.
func (l *flapLimiter) filterHealth(now time.Time, health consulkv.Health) (filtered consulkv.Health, recheckDelay time.Duration) {
	// Only an operator changes the manifest or a token, and earlier flapping does not predict the new run.
	if l.bucket == nil || health.IntentHash != l.observed.IntentHash || !hasSameTokens(health, l.observed) {
		*l = flapLimiter{bucket: rate.NewLimiter(rate.Every(tokenInterval), bucketSize)}
	}
	if health != l.observed {
		l.observed = health
		l.bucket.AllowN(now, 1)
		l.flapping = l.flapping || l.bucket.TokensAt(now) < 1
	}
	missingTokens := recoveryTokens - l.bucket.TokensAt(now)
	if !l.flapping || missingTokens <= 0 {
		l.published = health
		l.flapping = false
		l.publishedResults = nil
		return health, 0
	}
	isResult := health.Update != pod.UpdateProgressing && health.Update != pod.UpdateRetrying
	if isResult && health.Update != l.published.Update && !slices.Contains(l.publishedResults, health.Update) {
		l.published = health
		l.publishedResults = append(l.publishedResults, health.Update)
	}
	l.published.Status = consulkv.HealthUnknown
	return l.published, time.Duration(missingTokens*float64(tokenInterval)) + time.Millisecond
}

func hasSameTokens(a, b consulkv.Health) bool {
	return a.RestartToken == b.RestartToken && a.RetryToken == b.RetryToken && a.RollbackToken == b.RollbackToken
}
