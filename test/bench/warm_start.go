//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
)

func newWarmStartScenario(ownNetwork bool) func(*scenarioRun) error {
	return func(run *scenarioRun) error {
		title := "Warm start, host network"
		var omitted []column
		if ownNetwork {
			title = "Warm start, pod network"
			omitted = []column{containerdColumn}
		}
		warmedUp := map[engine]bool{}
		start := func(e engine) (float64, error) {
			w := run.newWorkload(run.helper)
			w.ownNetwork = ownNetwork
			elapsed, err := run.timeLaunch(e, w)
			return elapsed, errors.Join(err, e.removeWorkloads())
		}
		return run.sampleEngines(run.addRow(title, millis, newSpeedupTarget(3)), omitted, func(e engine) (float64, error) {
			if !warmedUp[e] { // the first pod network also creates bridges and firewall chains
				warmedUp[e] = true
				if _, err := start(e); err != nil {
					return 0, err
				}
			}
			return start(e)
		})
	}
}

// sampleWithWorkload starts w, flushes pending writes, calls sample, and removes w.
func (f *fixture) sampleWithWorkload(e engine, w workload, sample func() (float64, error)) (value float64, err error) {
	_, err = f.timeLaunch(e, w)
	if err == nil {
		err = f.flushWrites()
	}
	if err == nil {
		value, err = sample()
	}
	return value, errors.Join(err, e.removeWorkloads())
}

// measureCrashRecovery uses a new container for each sample, so that every engine's restart backoff is at its initial value.
func measureCrashRecovery(run *scenarioRun) error {
	r := run.addRow("Crash to serving again", millis, newSpeedupTarget(3))
	return run.sampleEngines(r, []column{containerdColumn}, func(e engine) (float64, error) {
		w := run.newWorkload(run.helper)
		return run.sampleWithWorkload(e, w, func() (float64, error) { return timeRestart(w) })
	})
}

// timeRestart makes the server of w exit, and returns the milliseconds until the restarted server responds.
func timeRestart(w workload) (float64, error) {
	startTime := time.Now()
	if err := w.requestExit(); err != nil {
		return 0, err
	}
	err := pollUntil(context.Background(), "an HTTP response", w.isServing)
	return millisSince(startTime), err
}

func measureUpdateDowntime(run *scenarioRun) error {
	return run.sampleEngines(run.addRow("Gap in service on an update", millis, newSpeedupTarget(3)), nil, func(e engine) (float64, error) {
		old := run.newWorkload(run.helper)
		next := old.withBody("second")
		return run.sampleWithWorkload(e, old, func() (downtime float64, err error) {
			lastResponseTime := time.Now()
			err = runAndWatch(func() error { return e.replaceWorkload(next) }, func(ctx context.Context) error {
				return pollUntil(ctx, "a response from the new server", func() bool {
					body, _ := httpGet(old.port, "/") // failed requests are the downtime that is measured
					if body == old.body {
						lastResponseTime = time.Now()
					}
					downtime = millisSince(lastResponseTime)
					return body == next.body
				})
			})
			return downtime, err
		})
	})
}

func measureConcurrentStart(run *scenarioRun) error {
	return run.sampleEngines(run.addRow("50 pods at once", millis, newSpeedupTarget(4)), nil, func(e engine) (float64, error) {
		elapsed, err := run.timeLaunch(e, run.newWorkloads(run.helper, 50)...)
		return elapsed, errors.Join(err, e.removeWorkloads())
	})
}

const lineCount = 500_000

// generateLogLines returns lineCount numbered lines of 100 bytes each.
func generateLogLines() string {
	var lines strings.Builder
	for i := range lineCount {
		fmt.Fprintf(&lines, "%07d %-91s\n", i, `level=info msg="request served" method=GET path=/api/items status=200`)
	}
	return lines.String()
}

// measureLogThroughput times a container that prints a file between the exit of one server and the start of the next.
func measureLogThroughput(run *scenarioRun) error {
	source, err := run.ensureImage(linesImage)
	if err != nil {
		return err
	}
	lines := generateLogLines()
	r := run.addRow("500,000 log lines, none lost", millis, newSpeedupTarget(2, dockerColumn))
	return run.sampleEngines(r, []column{containerdColumn}, func(e engine) (float64, error) {
		w := run.newWorkload(source)
		w.command = append([]string{"sh", "-c", `"$@"; cat /lines; exec "$@"`, "sh"}, w.command...)
		return run.sampleWithWorkload(e, w, func() (float64, error) {
			elapsed, err := timeRestart(w)
			if a, ok := e.(*berthEngine); ok && err == nil {
				err = run.verifyLog(a, w, lines)
			}
			return elapsed, err
		})
	})
}

// verifyLog checks that the output of `berth logs` for w contains expected.
func (f *fixture) verifyLog(a *berthEngine, w workload, expected string) error {
	if err := f.flushWrites(); err != nil {
		return err
	}
	log, err := a.runCLI("logs", w.name)
	if err != nil {
		return err
	}
	// The first server writes its exit message to the other stream, so it can appear at any position.
	if !strings.Contains(strings.Replace(log, "exiting with 1\n", "", 1), expected) {
		return fmt.Errorf("log of pod %s has missing or reordered lines: expected %d, got %d", w.name, lineCount, strings.Count(log, "\n"))
	}
	return nil
}
