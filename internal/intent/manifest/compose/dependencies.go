package compose

import (
	"cmp"
	"slices"
	"strings"

	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

// The conditions of depends_on.
const (
	conditionStarted   = "service_started"
	conditionHealthy   = "service_healthy"
	conditionSucceeded = "service_completed_successfully"
)

// parseDependencies parses depends_on, links and the services of volumes_from. It marks a service as one-shot if s waits for
// its completion, and adds the aliases of links to their targets.
func (s *service) parseDependencies() {
	for _, entry := range parseNamedEntries(s.fields.Get("depends_on")) {
		s.parseDependency(entry.Key, parseObject(entry.Value, dependencySchema))
	}
	for _, item := range s.fields.Get("links").Items() {
		name, alias, hasAlias := strings.Cut(item.Required().Text(), ":")
		if target := s.addImplicitDependency(item, name); target != nil && hasAlias {
			target.addLinkAlias(s, parseHostname(item.WithText(alias)))
		}
	}
	for _, item := range s.fields.Get("volumes_from").Items() {
		if name, _, _ := strings.Cut(item.Required().Text(), ":"); name == "container" && s.project.findService(name) == nil {
			item.Errorf("not supported: Berth does not use Docker's containers; name a service, or mount a named volume")
		} else {
			s.addImplicitDependency(item, name)
		}
	}
	slices.SortFunc(s.spec.Policy.DependsOn, func(a, b pod.Dependency) int { return cmp.Compare(a.Pod, b.Pod) })
}

func (s *service) parseDependency(name string, object yamlnode.Object) {
	conditionField := object.Get("condition")
	condition := conditionField.Enum(conditionStarted, conditionHealthy, conditionSucceeded)
	isOptional := object.Get("required").IsSet() && !object.Get("required").Bool()
	if restart := object.Get("restart"); restart.Bool() {
		restart.Warnf("ignored: the service keeps running when its dependency is updated, and the dependency's name keeps its address")
	}
	target := s.resolveDependency(object.Value, name, isOptional)
	if target == nil {
		return
	}
	dependency := pod.Dependency{Pod: target.getPodName(), Condition: pod.DependencyStarted, Optional: isOptional}
	switch condition {
	case conditionHealthy:
		dependency.Condition = pod.DependencyReady
		if isCheckDisabled(target.main.HealthCheck) {
			conditionField.Errorf("the health check of %s is disabled; enable it, or use %s", yamlnode.Quote(name), conditionStarted)
		}
	case conditionSucceeded:
		dependency.Condition = pod.DependencySucceeded
		target.markOneShot()
	}
	s.addDependency(object.Value, dependency)
}

// addImplicitDependency makes s wait for the start of a service, unless depends_on names it. It returns that service, or nil.
func (s *service) addImplicitDependency(field yamlnode.Value, name string) *service {
	target := s.resolveDependency(field, name, false)
	if target != nil {
		s.addDependency(field, pod.Dependency{Pod: target.getPodName(), Condition: pod.DependencyStarted})
	}
	return target
}

func (s *service) addDependency(field yamlnode.Value, dependency pod.Dependency) {
	if _, isPresent := s.dependencyFields[dependency.Pod]; !isPresent {
		s.dependencyFields[dependency.Pod] = field
		s.spec.Policy.DependsOn = append(s.spec.Policy.DependsOn, dependency)
	}
}

// resolveDependency returns the service that field names, or nil if there is none to wait for.
func (s *service) resolveDependency(field yamlnode.Value, name string, isOptional bool) *service {
	target := s.project.findService(name)
	switch reason := s.project.inactiveReasons[name]; {
	case target != nil && target.spec.Scheduled:
		field.Errorf("%s runs only on its schedule or on request, so nothing can wait for it; remove the dependency", yamlnode.Quote(name))
		return nil
	case reason == inactiveByProfile && !isOptional:
		field.Errorf("%s has profiles, so it does not run; select one with berth apply --profile, or set required: false in depends_on",
			yamlnode.Quote(name))
	case reason == 0 && target == nil:
		field.Errorf("no service is named %s%s", yamlnode.Quote(name), formatKeySuggestion(field, name, s.project.definitions))
	}
	return target
}

// sortServices returns each service after its dependencies. If they form a cycle, it records an error and returns nil.
func (p *project) sortServices() []*service {
	var names []pod.Name
	servicesByPod := map[pod.Name]*service{}
	for _, s := range p.services {
		names = append(names, s.getPodName())
		servicesByPod[s.getPodName()] = s
	}
	listDependencies := func(name pod.Name) []pod.Dependency { return servicesByPod[name].spec.Policy.DependsOn }
	sortedNames, cycle := pod.SortByDependencies(names, listDependencies)
	if cycle != nil {
		// An invalid name is already an error, and is not safe to print.
		if !slices.ContainsFunc(cycle.Pods, isInvalidPodName) {
			servicesByPod[cycle.Pods[len(cycle.Pods)-1]].dependencyFields[cycle.Pods[0]].Errorf("%v", cycle)
		}
		return nil
	}
	var sorted []*service
	for _, name := range sortedNames {
		sorted = append(sorted, servicesByPod[name])
	}
	return sorted
}

func isInvalidPodName(name pod.Name) bool {
	_, err := pod.ParseName(string(name))
	return err != nil
}
