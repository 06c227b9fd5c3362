package pod

import (
	"maps"
	"slices"
)

// StopOrder maps a pod to the pods on which its runs depend, and which therefore stop after it. Its JSON form is stored.
type StopOrder map[Name][]Name

// StopStep is the position of one pod in a StopOrder. The zero value describes a pod that is independent of all others.
type StopStep struct {
	// Dependents are the pods that stop before this one.
	Dependents []Name
	// LevelsBefore is the length of the longest chain of dependents, and LevelsAfter that of dependencies.
	LevelsBefore, LevelsAfter int
}

// ComputeSteps returns the step of each pod that has a dependency or a dependent. It ignores a dependency that closes a cycle.
func (o StopOrder) ComputeSteps() map[Name]StopStep {
	steps := map[Name]StopStep{}
	var sorted []Name // each pod follows its dependencies
	isVisited := map[Name]bool{}
	var visitPod func(Name)
	visitPod = func(name Name) {
		if isVisited[name] {
			return
		}
		isVisited[name] = true
		var step StopStep
		for _, dependencyName := range o[name] {
			visitPod(dependencyName)
			if dependency, isComplete := steps[dependencyName]; isComplete {
				step.LevelsAfter = max(step.LevelsAfter, dependency.LevelsAfter+1)
				dependency.Dependents = append(dependency.Dependents, name)
				steps[dependencyName] = dependency
			}
		}
		steps[name] = step
		sorted = append(sorted, name)
	}
	for _, name := range slices.Sorted(maps.Keys(o)) {
		visitPod(name)
	}
	for _, name := range slices.Backward(sorted) {
		step := steps[name]
		for _, dependent := range step.Dependents {
			step.LevelsBefore = max(step.LevelsBefore, steps[dependent].LevelsBefore+1)
		}
		steps[name] = step
	}
	return steps
}
