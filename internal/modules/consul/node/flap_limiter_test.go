package node

import (
	"math/rand/v2"
	"testing"
	"time"

	"berth/internal/api/consulkv"
	"berth/internal/pod"
)

func simulateFlapping(limiter *flapLimiter, now time.Time, health consulkv.Health) (published consulkv.Health) {
	for range 2 * bucketSize {
		health.Ready = !health.Ready
		published, _ = limiter.filterHealth(now, health)
	}
	return published
}

func TestFlapLimiter_UnknownUntilStable(t *testing.T) {
	var limiter flapLimiter
	now := time.Now()
	health := consulkv.Health{Status: consulkv.HealthPassing, Update: pod.UpdateCurrent}
	simulateFlapping(&limiter, now, health)
	for range 100 {
		now = now.Add(5 * time.Second)
		health.Ready = !health.Ready
		if published, _ := limiter.filterHealth(now, health); published.Status != consulkv.HealthUnknown {
			t.Fatalf("flapping pod: expected status unknown, got %s", published.Status)
		}
	}
	_, delay := limiter.filterHealth(now, health)
	published, nextDelay := limiter.filterHealth(now.Add(delay), health)
	if published != health || nextDelay != 0 || delay > time.Minute+time.Second {
		t.Errorf("%v after the last change: expected %+v, got %+v", delay, health, published)
	}
}

func TestFlapLimiter_ResultBypassesEmptyBucket(t *testing.T) {
	var limiter flapLimiter
	now := time.Now()
	health := consulkv.Health{Status: consulkv.HealthCritical, IntentHash: "a", Update: pod.UpdateProgressing}
	simulateFlapping(&limiter, now, health)
	health.Update = pod.UpdateRolledBack
	health.Message = "exit code 1"
	published, _ := limiter.filterHealth(now, health)
	if published.Update != health.Update || published.Message != health.Message || published.Status != consulkv.HealthUnknown {
		t.Errorf("expected the rollback with status unknown, got %+v", published)
	}
	for _, edit := range []func(){
		func() { health.IntentHash = "b" }, func() { health.RestartToken = "7" },
		func() { health.RetryToken = "8" }, func() { health.RollbackToken = "9" },
	} {
		simulateFlapping(&limiter, now, health)
		edit()
		if published, _ := limiter.filterHealth(now, health); published != health {
			t.Errorf("expected %+v, got %+v", health, published)
		}
	}
}

func TestFlapLimiter_BoundsWriteCount(t *testing.T) {
	updates := []pod.UpdateState{pod.UpdateProgressing, pod.UpdateRetrying, pod.UpdateCurrent, pod.UpdateRolledBack, pod.UpdateFailed}
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var limiter flapLimiter
		var last consulkv.Health
		writeCount := 0
		start := time.Now()
		now := start
		maxInterval := time.Duration(1+random.IntN(40)) * time.Second
		for range 500 {
			now = now.Add(time.Duration(random.Int64N(int64(maxInterval))))
			health := consulkv.Health{Status: consulkv.HealthPassing, Ready: random.IntN(2) == 0, Update: updates[random.IntN(len(updates))]}
			if published, _ := limiter.filterHealth(now, health); published != last {
				last = published
				writeCount++
			}
		}
		// Each recovery takes recoveryTokens, and allows one extra write plus one for each of the three results.
		tokens := bucketSize + int(now.Sub(start)/tokenInterval)
		if maxWrites := tokens + 4*(1+tokens/recoveryTokens); writeCount > maxWrites {
			t.Fatalf("seed %d: expected at most %d writes in %v, got %d", seed, maxWrites, now.Sub(start), writeCount)
		}
	}
}
