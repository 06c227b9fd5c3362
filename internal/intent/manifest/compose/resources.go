package compose

import (
	"cmp"
	"math"

	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

const (
	// sharesPerCore is the cpu_shares that corresponds to a request of one core.
	sharesPerCore = 1024
	// defaultCPUPeriod is the kernel's, in microseconds.
	defaultCPUPeriod = 100_000
	maxOOMScore      = 1000
)

// parseResources parses the limits and reservations, in the service and in deploy.resources.
func (s *service) parseResources() {
	resources := parseObject(s.deploy.Get("resources"), resourcesSchema)
	limits := parseObject(resources.Get("limits"), limitsSchema)
	reservations := parseObject(resources.Get("reservations"), reservationsSchema)
	s.parseCPU(limits, reservations)
	s.parseMemory(limits, reservations)
	s.parseDevices(reservations.Get("devices"))

	parsePIDs := func(value yamlnode.Value) int64 { return max(value.Int(pod.Unlimited, math.MaxInt32), 0) }
	s.main.Limits.MaxPIDs = parseEitherField(s.fields.Get("pids_limit"), limits.Get("pids"), parsePIDs)
	if score := s.fields.Get("oom_score_adj"); score.IsSet() {
		s.main.Limits.OOMScoreAdjustment = new(int(score.Int(-maxOOMScore, maxOOMScore)))
	}
	for _, entry := range s.fields.Get("ulimits").Entries() {
		s.main.Limits.Ulimits = append(s.main.Limits.Ulimits, parseUlimit(entry))
	}
}

// parseEitherField returns a setting that both a service and its deploy section can have. They must not differ.
func parseEitherField(serviceField, deployField yamlnode.Value, parse func(yamlnode.Value) int64) int64 {
	serviceAmount, deployAmount := parse(serviceField), parse(deployField)
	if serviceAmount != 0 && deployAmount != 0 && serviceAmount != deployAmount {
		serviceField.Errorf("differs from the value in deploy.resources on line %d; remove one of them", deployField.Line())
	}
	return cmp.Or(serviceAmount, deployAmount)
}

func (s *service) parseCPU(limits, reservations yamlnode.Object) {
	resources := &s.main.Resources
	resources.CPULimit = parseEitherField(s.fields.Get("cpus"), limits.Get("cpus"), parseMillicores)
	period := cmp.Or(s.fields.Get("cpu_period").Int(0, math.MaxInt32), defaultCPUPeriod)
	quotaField := s.fields.Get("cpu_quota")
	if quota := quotaField.Int(pod.Unlimited, math.MaxInt32); quota > 0 {
		if resources.CPULimit > 0 {
			quotaField.Errorf("cannot be set together with a limit in cpus; remove one of them")
		}
		resources.CPULimit = max(quota*pod.MillicoresPerCore/period, 1)
	}
	resources.CPURequest = parseMillicores(reservations.Get("cpus"))
	if shares := s.fields.Get("cpu_shares").Int(0, math.MaxInt32); shares > 0 {
		resources.CPURequest = max(shares*pod.MillicoresPerCore/sharesPerCore, 1)
	}
	if cpuSet := s.fields.Get("cpuset"); !cpuSet.IsEmpty() {
		s.main.Limits.CPUSet = cpuSet.Text()
		cpuSet.ReportError(pod.ValidateCPUSet(cpuSet.Text()))
	}
}

func (s *service) parseMemory(limits, reservations yamlnode.Object) {
	resources := &s.main.Resources
	limitField, requestField := s.fields.Get("mem_limit"), s.fields.Get("mem_reservation")
	resources.MemoryLimit = parseEitherField(limitField, limits.Get("memory"), parseSize)
	resources.MemoryRequest = parseEitherField(requestField, reservations.Get("memory"), parseSize)
	if resources.MemoryLimit > 0 && resources.MemoryLimit < podfield.MinMemoryLimit {
		limitField.Or(limits.Get("memory")).Errorf("is under %dm, too little to start a process; a size without a unit is in bytes",
			podfield.MinMemoryLimit>>20)
	}
	if resources.MemoryLimit > 0 && resources.MemoryRequest > resources.MemoryLimit {
		requestField.Or(reservations.Get("memory")).Errorf("exceeds the memory limit")
	}

	swapField := s.fields.Get("memswap_limit")
	if swapField.Text() == "-1" {
		if resources.MemoryLimit > 0 {
			s.main.Limits.MemoryAndSwap = pod.Unlimited
		}
		return
	}
	s.main.Limits.MemoryAndSwap = parseSize(swapField)
	if total := s.main.Limits.MemoryAndSwap; total > 0 && (resources.MemoryLimit == 0 || total < resources.MemoryLimit) {
		swapField.Errorf("is the sum of memory and swap, so it needs a mem_limit that is not larger")
	}
}

func parseUlimit(entry yamlnode.Entry) pod.Ulimit {
	soft, hard := entry.Value, entry.Value
	if entry.IsMap() {
		object := parseObject(entry.Value, ulimitSchema)
		soft = object.Get("soft")
		hard = object.Get("hard")
	}
	ulimit := pod.Ulimit{
		Name: entry.Key,
		Soft: soft.Required().Int(pod.Unlimited, math.MaxInt64),
		Hard: hard.Required().Int(pod.Unlimited, math.MaxInt64),
	}
	entry.ReportError(ulimit.Validate())
	return ulimit
}
