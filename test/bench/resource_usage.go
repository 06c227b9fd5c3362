//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"berth/test/testutil/vm"
)

const (
	// idleDelay exceeds the 10 s after which Berth marks a revision as proven.
	idleDelay  = 12 * time.Second
	idleWindow = 5 * time.Second
)

// resourceUsage is the total resource usage of an engine's own processes.
type resourceUsage struct {
	// pss is the proportional set size in MiB. peak is pss plus each process's VmHWM minus its VmRSS.
	pss, peak float64
	cpu       time.Duration
}

func measureUsage(e engine) (u resourceUsage, err error) {
	for _, pid := range vm.FindProcesses("") {
		dir := fmt.Sprint("/proc/", pid)
		if program, _ := os.Readlink(dir + "/exe"); !slices.Contains(e.executableNames(), filepath.Base(program)) {
			continue
		}
		rollup, _ := os.ReadFile(dir + "/smaps_rollup") // a process that has exited counts as zero
		status, _ := os.ReadFile(dir + "/status")
		pss := parseProcSize(rollup, "Pss")
		u.pss += pss
		u.peak += pss + parseProcSize(status, "VmHWM") - parseProcSize(status, "VmRSS")
		// The clock ID is that of clock_getcpuclockid(3). The CPU times in /proc are too coarse.
		var used unix.Timespec
		if unix.ClockGettime(int32(^pid<<3|2), &used) == nil {
			u.cpu += time.Duration(used.Nano())
		}
	}
	if u.pss == 0 {
		return u, fmt.Errorf("no process runs any of the executables %q", e.executableNames())
	}
	return u, nil
}

// parseProcSize returns the size field with the given name from the content of a /proc file, in MiB.
func parseProcSize(file []byte, name string) float64 {
	var kibibytes float64
	_, rest, _ := strings.Cut(string(file), "\n"+name+":")
	_, _ = fmt.Sscan(rest, &kibibytes) // a missing field counts as zero
	return kibibytes / 1024
}

func measureIdle(run *scenarioRun) error {
	addPods := func(count int) error {
		for _, col := range run.columns {
			e, err := run.getEngine(col)
			if err == nil {
				_, err = run.timeLaunch(e, run.newWorkloads(run.helper, count)...)
			}
			if err != nil {
				return err
			}
		}
		time.Sleep(idleDelay)
		return nil
	}
	memory := func(e engine) (float64, error) {
		used, err := measureUsage(e)
		return used.pss, err
	}
	if err := addPods(1); err != nil {
		return err
	}
	if err := run.sampleEngines(run.addRow("Idle memory, 1 pod", mebibytes, newLimitTarget(28)), nil, memory); err != nil {
		return err
	}
	if err := measureIdleCPU(run); err != nil {
		return err
	}
	if err := addPods(49); err != nil {
		return err
	}
	if err := run.sampleEngines(run.addRow("Idle memory, 50 pods", mebibytes, newLimitTarget(36)), nil, memory); err != nil {
		return err
	}
	a := run.engines[berthColumn].(*berthEngine)
	return run.sampleBerthOnly(run.addRow("Exec to the end of the early stage, 50 pods", millis, newLimitTarget(50)), func() (float64, error) {
		a.killAgent()
		return a.startAgent()
	})
}

// measureIdleCPU measures the CPU usage of all engines over the same intervals.
func measureIdleCPU(run *scenarioRun) error {
	r := run.addRow("Idle CPU, 1 pod", percent, newLimitTarget(0.05))
	before := map[column]time.Duration{}
	for window := range run.sampleCount + 1 {
		if window > 0 {
			time.Sleep(idleWindow)
		}
		for col, e := range run.engines {
			used, err := measureUsage(e)
			if err != nil {
				return err
			}
			if window > 0 {
				r.samples[col] = append(r.samples[col], 100*(used.cpu-before[col]).Seconds()/idleWindow.Seconds())
			}
			before[col] = used.cpu
		}
	}
	return nil
}

// sampleBerthOnly collects the samples of a row that has only the Berth column.
func (run *scenarioRun) sampleBerthOnly(r *row, sample func() (float64, error)) error {
	return run.sampleColumns(r, []column{berthColumn}, func(column) (float64, error) {
		if err := run.flushWrites(); err != nil {
			return 0, err
		}
		return sample()
	})
}

// measureScale compares an agent that runs 200 pods with one that runs 2.
func measureScale(run *scenarioRun) error {
	updatedPods := map[column]workload{}
	for col, count := range map[column]int{berthColumn: 200, baselineColumn: 2} {
		e, err := run.getEngine(col)
		pods := run.newWorkloads(run.helper, count)
		if err == nil {
			_, err = run.timeLaunch(e, pods...)
		}
		if err != nil {
			return err
		}
		updatedPods[col] = pods[0]
	}
	time.Sleep(idleDelay)

	a := run.engines[berthColumn].(*berthEngine)
	file := filepath.Join(run.dir, "pod.yaml")
	if err := os.WriteFile(file, []byte(updatedPods[berthColumn].formatManifest()), 0o600); err != nil {
		return err
	}
	timeCommand := func(title string, command func() (string, error)) error {
		return run.sampleBerthOnly(run.addRow(title, millis, newLimitTarget(50)), func() (float64, error) {
			startTime := time.Now()
			_, err := command()
			return millisSince(startTime), err
		})
	}
	change := func(col column) (float64, error) {
		return run.timeLaunch(run.engines[col], updatedPods[col].withBody(fmt.Sprintf("change-%d.", run.nextID())))
	}
	return errors.Join(
		timeCommand("`berth status`, 200 pods", func() (string, error) { return a.runCLI("status") }),
		timeCommand("`berth validate`", func() (string, error) { return runProgram(getBinaryPath("berth"), "validate", file) }),
		run.sampleColumns(run.addRow("One change among 200 pods", millis, newBaselineTarget(20, "one among 2")),
			[]column{berthColumn, baselineColumn}, change),
	)
}
