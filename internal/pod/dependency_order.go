package pod

import (
	"slices"
	"strings"
)

// CycleError lists pods of which each depends on the next, and the last on the first.
type CycleError struct{ Pods []Name }

// Error names the pods of the cycle.
func (e *CycleError) Error() string {
	var names []string
	for _, name := range e.Pods {
		names = append(names, string(name))
	}
	return "the dependencies form a cycle: " + strings.Join(append(names, names[0]), " -> ") + "; remove one of them"
}

// SortByDependencies returns roots and all pods on which they depend, each after its dependencies and otherwise in the
// order of roots. If the dependencies have a cycle, it returns the first one found instead.
func SortByDependencies(roots []Name, listDependencies func(Name) []Dependency) ([]Name, *CycleError) {
	var sorted, path []Name
	isSorted := map[Name]bool{}
	var visitPod func(Name) *CycleError
	visitPod = func(name Name) *CycleError {
		if isSorted[name] {
			return nil
		}
		if index := slices.Index(path, name); index >= 0 {
			return &CycleError{Pods: path[index:]}
		}
		path = append(path, name)
		for _, dependency := range listDependencies(name) {
			if cycle := visitPod(dependency.Pod); cycle != nil {
				return cycle
			}
		}
		path = path[:len(path)-1]
		isSorted[name] = true
		sorted = append(sorted, name)
		return nil
	}
	for _, name := range roots {
		if cycle := visitPod(name); cycle != nil {
			return nil, cycle
		}
	}
	return sorted, nil
}
