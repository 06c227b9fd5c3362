package pod

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"testing"
)

func TestComputeSteps(t *testing.T) {
	actual := StopOrder{"proxy": {"web"}, "web": {"db", "migrate"}, "migrate": {"db"}}.ComputeSteps()
	expected := map[Name]StopStep{
		"proxy":   {LevelsAfter: 3},
		"web":     {Dependents: []Name{"proxy"}, LevelsBefore: 1, LevelsAfter: 2},
		"migrate": {Dependents: []Name{"web"}, LevelsBefore: 2, LevelsAfter: 1},
		"db":      {Dependents: []Name{"migrate", "web"}, LevelsBefore: 3},
	}
	if !reflect.DeepEqual(actual, expected) {
		t.Errorf("expected %v, got %v", expected, actual)
	}
}

// The levels increase strictly along each wait, so no graph can make a shutdown wait for itself.
func TestComputeSteps_IsAcyclicForEveryGraph(t *testing.T) {
	for seed := range uint64(200) {
		rng := rand.New(rand.NewPCG(seed, 0))
		order := StopOrder{}
		for range rng.IntN(12) {
			name := Name(fmt.Sprint(rng.IntN(6)))
			order[name] = append(order[name], Name(fmt.Sprint(rng.IntN(6))))
		}
		steps := order.ComputeSteps()
		for name, step := range steps {
			for _, dependent := range step.Dependents {
				if earlier := steps[dependent]; earlier.LevelsBefore >= step.LevelsBefore || earlier.LevelsAfter <= step.LevelsAfter {
					t.Fatalf("order %v: %s has step %+v, and its dependent %s has %+v", order, name, step, dependent, earlier)
				}
			}
		}
	}
}
