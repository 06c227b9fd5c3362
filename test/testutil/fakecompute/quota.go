package fakecompute

import (
	"net/http"
	"strings"
	"time"
)

// quotaCost is what one request of a method costs. Reads and writes have separate quotas in each region, and for global methods.
type quotaCost struct {
	isWrite bool
	units   int
}

var (
	readCost  = quotaCost{units: 1}
	waitCost  = quotaCost{units: 2}
	writeCost = quotaCost{isWrite: true, units: 1}
)

type quotaBucket struct {
	isWrite bool
	// region is empty for a global method.
	region string
}

// chargeQuota returns an error if the request exceeds its quota. All quotas refill at the start of a wall-clock minute.
func (s *Server) chargeQuota(r *http.Request, cost quotaCost) *apiError {
	if minute := time.Now().Truncate(time.Minute); !minute.Equal(s.quotaWindow) {
		s.quotaWindow = minute
		s.quotaUsage = map[quotaBucket]int{}
	}
	bucket := quotaBucket{isWrite: cost.isWrite, region: r.PathValue("location")}
	if strings.Contains(r.Pattern, "/zones/") {
		bucket.region, _, _ = strings.CutLast(bucket.region, "-")
	}
	s.quotaUsage[bucket] += cost.units
	if s.quotaUsage[bucket] > s.options.Quota {
		return s.recordThrottle()
	}
	return nil
}
