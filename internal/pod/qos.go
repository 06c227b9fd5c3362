package pod

import (
	"cmp"
	"slices"
)

// The oom_score_adj values of Kubernetes' QoS classes. A Burstable container has a value between the two.
const (
	guaranteedOOMScore = -997
	bestEffortOOMScore = 1000
)

// defaultCPURequest is the request, in millicores, that has the weight of a cgroup without a request.
const defaultCPURequest = 1000

// ComputeOOMScore returns the oom_score_adj of container, by the QoS class of the pod. hostMemoryBytes is 0 if it is unknown.
func (s *Spec) ComputeOOMScore(container *Container, hostMemoryBytes int64) int {
	// The pod's own resources, if it has any, determine the class alone.
	declared := []Resources{s.Resources}
	if s.Resources == (Resources{}) {
		declared = nil
		for i := range s.Containers {
			declared = append(declared, s.Containers[i].Resources)
		}
	}
	switch {
	case !slices.ContainsFunc(declared, func(resources Resources) bool { return resources != Resources{} }):
		return bestEffortOOMScore
	case !slices.ContainsFunc(declared, func(resources Resources) bool { return !resources.isGuaranteed() }):
		return guaranteedOOMScore
	}
	requestBytes := s.computeMemoryRequest(container)
	reservedThousandths := int(1000 * min(float64(requestBytes)/float64(max(hostMemoryBytes, 1)), 1))
	return min(max(bestEffortOOMScore-reservedThousandths, bestEffortOOMScore+guaranteedOOMScore), bestEffortOOMScore-1)
}

// isGuaranteed reports whether r has both limits, and no request that differs from its limit.
func (r Resources) isGuaranteed() bool {
	return r.CPULimit > 0 && cmp.Or(r.CPURequest, r.CPULimit) == r.CPULimit && r.MemoryLimit > 0 && r.getMemoryRequest() == r.MemoryLimit
}

func (r Resources) getMemoryRequest() int64 { return cmp.Or(r.MemoryRequest, r.MemoryLimit) }

// computeMemoryRequest returns the request of container, plus an equal share of the pod's request that no container claims.
// A sidecar counts at least as much as the smallest main container, so that it is not killed first.
func (s *Spec) computeMemoryRequest(container *Container) int64 {
	requestBytes := container.Resources.getMemoryRequest()
	var mainRequests []int64
	var longRunningCount int64
	for i := range s.Containers {
		if s.Containers[i].Role == RoleMain {
			mainRequests = append(mainRequests, s.Containers[i].Resources.getMemoryRequest())
		}
		if s.Containers[i].Role != RoleInit {
			longRunningCount++
		}
	}
	if container.Role == RoleSidecar && len(mainRequests) > 0 {
		requestBytes = max(requestBytes, slices.Min(mainRequests))
	}
	unclaimedBytes := max(s.Resources.getMemoryRequest()-s.computePeak(Resources.getMemoryRequest), 0)
	return requestBytes + unclaimedBytes/max(longRunningCount, 1)
}

// computePeak returns the highest sum of getAmount over containers that run at the same time.
func (s *Spec) computePeak(getAmount func(Resources) int64) int64 {
	var runningAmount, peakAmount int64
	for i := range s.Containers {
		amount := getAmount(s.Containers[i].Resources)
		peakAmount = max(peakAmount, runningAmount+amount)
		if s.Containers[i].Role != RoleInit {
			runningAmount += amount
		}
	}
	return peakAmount
}

// ComputePodResources returns the settings of the cgroup that contains all containers. CPU weights are relative among sibling
// cgroups, so without a request of its own the pod has the sum of its containers' requests.
func (s *Spec) ComputePodResources() Resources {
	resources := s.Resources
	if resources.CPURequest == 0 && s.computePeak(func(r Resources) int64 { return r.CPURequest }) > 0 {
		resources.CPURequest = s.computePeak(func(r Resources) int64 { return cmp.Or(r.CPURequest, defaultCPURequest) })
	}
	return resources
}

// LimitTo returns r with no limit above that of podResources. As in Kubernetes, a container without a limit gets the pod's, so
// that a language runtime finds it in the container's own cgroup.
func (r Resources) LimitTo(podResources Resources) Resources {
	if limit := podResources.CPULimit; limit > 0 {
		r.CPULimit = min(cmp.Or(r.CPULimit, limit), limit)
	}
	if limit := podResources.MemoryLimit; limit > 0 {
		r.MemoryLimit = min(cmp.Or(r.MemoryLimit, limit), limit)
	}
	return r
}
