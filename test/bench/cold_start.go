//go:build linux

package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strings"
	"time"

	"berth/test/testutil/archive"
)

func newColdStartScenario(name imageName, targets ...target) func(*scenarioRun) error {
	return func(run *scenarioRun) error {
		source, err := run.ensureImage(name)
		if err != nil {
			return err
		}
		return run.sampleColdStarts(run.addRow("Cold start, "+source.title, millis, targets...), run.columns, source, name == largeImage)
	}
}

// sampleColdStarts collects the samples of r. If measurePeak is set, it adds a row for Berth's peak memory in those pulls.
func (run *scenarioRun) sampleColdStarts(r *row, columns []column, source image, measurePeak bool) error {
	var peak *row
	if measurePeak {
		peak = run.addRow("Peak memory in that pull", mebibytes, newLimitTarget(80))
	}
	return run.sampleColumns(r, columns, func(col column) (float64, error) {
		return run.timeColdStart(col, run.newWorkload(source), func(e engine) error {
			if peak == nil || col != berthColumn {
				return nil
			}
			used, err := measureUsage(e)
			peak.samples[col] = append(peak.samples[col], used.peak)
			return err
		})
	})
}

// timeColdStart times the start of w on a new engine with an empty image store. If inspect is not nil, it is called while w runs.
func (f *fixture) timeColdStart(col column, w workload, inspect func(engine) error) (float64, error) {
	e, err := f.newEngine(col)
	if err != nil {
		return 0, err
	}
	elapsed, err := f.timeLaunch(e, w)
	if err == nil && inspect != nil {
		err = inspect(e)
	}
	return elapsed, errors.Join(err, e.Close(), truncateLargeFiles(e.dataDir()))
}

func measureSlowLink(run *scenarioRun) (err error) {
	source, err := run.ensureImage(typicalImage)
	if err != nil {
		return err
	}
	// The queue limit is large enough that no packet is dropped.
	if _, err := runProgram("tc", strings.Fields("qdisc add dev lo root tbf rate 200mbit burst 256kb limit 64mb")...); err != nil {
		return err
	}
	defer func() {
		_, cleanupErr := runProgram("tc", "qdisc", "del", "dev", "lo", "root")
		err = errors.Join(err, cleanupErr)
	}()
	r := run.addRow("Cold start at 200 Mbit/s, "+source.title, millis, newBaselineTarget(5, "the download alone"))
	return run.sampleColumns(r, append(slices.Clone(run.columns), baselineColumn), func(col column) (float64, error) {
		if col != baselineColumn {
			return run.timeColdStart(col, run.newWorkload(source), nil)
		}
		startTime := time.Now()
		_, err := source.downloadLayers()
		return millisSince(startTime), err
	})
}

func measureArtifactStart(run *scenarioRun) error {
	files, err := loadPythonFiles()
	if err != nil {
		return err
	}
	compressed, err := newGzipLayer(append(files, archive.File("app", run.app))...).Compressed()
	if err != nil {
		return err
	}
	archive, err := io.ReadAll(compressed)
	if err != nil {
		return err
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(archive) }))
	defer server.Close()
	url := server.URL + "/app.tar.gz"

	title := fmt.Sprintf("Cold start of an artifact, %.0f MB", float64(len(archive))/1e6)
	r := run.addRow(title, millis, newBaselineTarget(0, "`curl \\| tar xz` and exec"))
	return run.sampleColumns(r, []column{berthColumn, baselineColumn}, func(col column) (float64, error) {
		w := run.newWorkload(image{ref: url})
		w.sha256 = fmt.Sprintf("%x", sha256.Sum256(archive))
		w.command[0] = "./app"
		if col == berthColumn {
			return run.timeColdStart(col, w, nil)
		}
		dir, err := run.newDir()
		if err := errors.Join(err, run.flushWrites()); err != nil {
			return 0, err
		}
		shell := exec.Command("sh", append([]string{"-c", `curl -sSf "$0" | tar xz && exec "$@"`, url}, w.command...)...)
		shell.Dir = dir
		elapsed, err := timeUntilServing(shell.Start, w)
		if shell.Process != nil {
			_ = shell.Process.Kill() // the process may have exited
			_ = shell.Wait()
		}
		return elapsed, errors.Join(err, truncateLargeFiles(dir))
	})
}
