//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
)

// scenario is a benchmark that produces one or more rows of the results table.
type scenario struct {
	name        string
	sampleCount int
	run         func(*scenarioRun) error
}

func listScenarios() []scenario {
	otherImageTarget := newSpeedupTarget(3)
	largeImageTargets := []target{newSpeedupTarget(5, dockerColumn, podmanColumn), newSpeedupTarget(3.5, containerdColumn)}
	return []scenario{
		{"remote-huge", 3, newRemoteStartScenario(hugeImage)},
		{"remote-typical", 3, newRemoteStartScenario(typicalImage)},
		{"remote-large", 3, newRemoteStartScenario(largeImage)},
		{"cold-tiny", 7, newColdStartScenario(tinyImage, otherImageTarget)},
		{"cold-typical", 3, newColdStartScenario(typicalImage, largeImageTargets...)},
		{"cold-large", 3, newColdStartScenario(largeImage, largeImageTargets...)},
		{"cold-huge", 3, newColdStartScenario(hugeImage, otherImageTarget)},
		{"cold-layers", 3, newColdStartScenario(layersImage, otherImageTarget)},
		{"cold-files", 3, newColdStartScenario(filesImage, otherImageTarget)},
		{"cold-zstd", 3, newColdStartScenario(zstdImage, otherImageTarget)},
		{"slow-link", 3, measureSlowLink},
		{"artifact", 5, measureArtifactStart},
		{"warm-host", 15, newWarmStartScenario(false)},
		{"warm-own", 15, newWarmStartScenario(true)},
		{"crash", 11, measureCrashRecovery},
		{"gap", 11, measureUpdateDowntime},
		{"fifty", 5, measureConcurrentStart},
		{"compose", 7, measureApplication},
		{"logs", 5, measureLogThroughput},
		{"idle", 5, measureIdle},
		{"queries", 15, measureQueries},
		{"scale", 60, measureScale}, // needs many samples: each column varies by more than the difference between the two
	}
}

// scenarioRun is the state of one run of a scenario.
type scenarioRun struct {
	*fixture
	sampleCount int
	// queryPodCount is the number of pods in the scenario "queries".
	queryPodCount int
	rows          []*row
	engines       map[column]engine
}

func (run *scenarioRun) addRow(title string, u unit, targets ...target) *row {
	r := &row{Title: title, unit: u, targets: targets, samples: map[column][]float64{}, failed: map[column]bool{}}
	run.rows = append(run.rows, r)
	return r
}

// sampleColumns collects the samples of r round-robin, and rotates the first column in each round. A peer's
// column that fails is skipped from then on. A failure of any other column is returned.
func (run *scenarioRun) sampleColumns(r *row, columns []column, sample func(column) (float64, error)) error {
	for round := range run.sampleCount {
		first := round % len(columns)
		for _, col := range slices.Concat(columns[first:], columns[:first]) {
			if r.failed[col] {
				continue
			}
			value, err := sample(col)
			if err == nil {
				r.samples[col] = append(r.samples[col], value)
				continue
			}
			r.failed[col] = true
			if !col.isPeer() {
				return fmt.Errorf("%s: %w", col, err)
			}
			fmt.Fprintf(os.Stderr, "%s failed: %v\n", col, err)
		}
	}
	return nil
}

// sampleEngines calls sampleColumns for the selected engines except omitted. Each engine is reused until the scenario ends.
func (run *scenarioRun) sampleEngines(r *row, omitted []column, sample func(engine) (float64, error)) error {
	return run.sampleColumns(r, run.omitColumns(omitted...), func(col column) (float64, error) {
		e, err := run.getEngine(col)
		if err != nil {
			return 0, err
		}
		return sample(e)
	})
}

// getEngine returns the engine of a column, and starts it on the first call.
func (run *scenarioRun) getEngine(col column) (engine, error) {
	if e := run.engines[col]; e != nil {
		return e, nil
	}
	e, err := run.newEngine(col)
	if err != nil {
		return nil, err
	}
	if run.engines == nil {
		run.engines = map[column]engine{}
	}
	run.engines[col] = e
	return e, nil
}

func (run *scenarioRun) closeEngines() (err error) {
	for _, e := range run.engines {
		err = errors.Join(err, e.Close())
	}
	return err
}
