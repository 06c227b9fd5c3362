//go:build linux

package faults

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"berth/internal/pod"
	"berth/test/testutil/vm"
)

// maxRoundFaultCount is the most faults between two checks. The faults of a round overlap.
const maxRoundFaultCount = 50

// soak is a VM with three kinds of pods: testPods, whose manifests change at random; writers, which hold data; and a bystander.
type soak struct {
	*vm.VM
	rng     *rand.Rand
	disk    *stateDisk
	pods    []*testPod
	writers []*writer
	serial  int

	bystanderPIDs []int
	// damagedPaths has the last damaged file of each set of redundant copies.
	damagedPaths map[string]string
	faultCounts  map[string]int
	// trace describes the faults of the latest rounds, for a failure report.
	trace []string
}

const bystanderName pod.Name = "bystander"

func TestSoak(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		t.Logf("seed %d, %d faults", *seed, *faultCount)
		s := startSoak(v)
		stopMonitor := monitorResponses(t, ":8080/", string(bystanderName))
		start := time.Now()
		var checkDuration time.Duration
		for injectedCount := 0; injectedCount < *faultCount; {
			roundSize := min(1+s.rng.IntN(maxRoundFaultCount), *faultCount-injectedCount)
			for i := range roundSize {
				s.runStep(injectedCount + i)
			}
			injectedCount += roundSize
			checkStart := time.Now()
			s.checkConvergence()
			checkDuration += time.Since(checkStart)
		}
		stopMonitor()
		t.Logf("injected %v in %v, of which checks took %v", s.faultCounts, time.Since(start), checkDuration)
		for _, w := range s.writers {
			w.stopWriting()
			v.RequireNoError(w.verifyJournals())
			w.assertEveryVolumeWritten(t)
		}
		s.assertJobsRanOnce()
		s.removeAllPods()
	})
}

func startSoak(v *vm.VM) *soak {
	s := &soak{
		VM: v, rng: rand.New(rand.NewPCG(*seed, 0)), disk: mountDisks(v), damagedPaths: map[string]string{}, faultCounts: map[string]int{},
	}
	v.T.Cleanup(func() {
		if v.T.Failed() {
			v.T.Logf("the last faults:\n%s", strings.Join(s.trace[max(0, len(s.trace)-3*maxRoundFaultCount):], "\n"))
		}
	})
	s.pods = newTestPods(v)
	v.StartAgent()
	bystander := v.SetManifest(bystanderName, v.ServerManifest(vm.ServerPod{
		ResponseBody: string(bystanderName), Annotations: noDeletionGrace,
		Container: "livenessProbe: {exec: {command: [sh, -c, 'echo >/probed']}, periodSeconds: 1, timeoutSeconds: 60}",
	}))
	for _, p := range s.pods {
		for p.body == "" {
			s.serial++
			p.applyRandomChange(v, s.rng, s.serial)
		}
	}
	s.writers = startWriters(v, s.disk)
	v.WaitForReady(bystanderName, bystander)
	s.bystanderPIDs = vm.FindProcesses("-body=" + string(bystanderName))
	s.checkConvergence()
	return s
}

// runStep changes some manifests, and injects one fault while the agent is working on them.
func (s *soak) runStep(faultIndex int) {
	for _, i := range s.rng.Perm(len(s.pods))[:s.rng.IntN(3)] {
		s.serial++
		s.pods[i].applyRandomChange(s.VM, s.rng, s.serial)
	}
	time.Sleep(time.Duration(s.rng.Int64N(int64(10*time.Millisecond) << s.rng.IntN(5))))
	s.injectFault(faultIndex)
	s.disk.refillSpace()
	for _, p := range s.pods {
		s.RequireNoError(p.checkNoDuplicates())
	}
}

func (s *soak) recordTrace(text string) {
	s.trace = append(s.trace, time.Now().Format("15:04:05.000 ")+text)
}

// checkConvergence frees the disk, and checks that every pod reaches its desired state with no harm to the others.
func (s *soak) checkConvergence() {
	s.T.Helper()
	s.disk.freeSpace()
	s.recordTrace("end of round")
	for _, p := range s.pods {
		p.waitForConvergence(s.VM)
		s.RequireNoError(p.checkNoDuplicates())
	}
	for _, w := range s.writers {
		w.checkConvergence(s.VM)
	}
	s.WaitUntil(func() error { return checkNoLeaks(s.VM, s.pods) })
	if pids := vm.FindProcesses("-body=" + string(bystanderName)); !slices.Equal(pids, s.bystanderPIDs) {
		s.T.Fatalf("PIDs of the bystander: got %v, expected %v", pids, s.bystanderPIDs)
	}
}

func (s *soak) assertJobsRanOnce() {
	runLog, _ := os.ReadFile(filepath.Join(s.Dir, "runs")) // a missing file fails the check below
	runs := strings.Fields(string(runLog))
	if len(runs) == 0 || len(slices.Compact(slices.Sorted(slices.Values(runs)))) != len(runs) {
		s.T.Errorf("expected each job to run once, got runs %v", runs)
	}
}

func (s *soak) removeAllPods() {
	names := []pod.Name{bystanderName}
	for _, p := range s.pods {
		names = append(names, p.name)
	}
	for _, w := range s.writers {
		names = append(names, w.name)
	}
	for _, name := range names {
		s.DeleteManifest(name)
	}
	for _, name := range names {
		s.WaitForRemoval(name)
	}
	s.WaitForCleanup()
	s.WaitUntil(func() error {
		remaining := slices.Concat(vm.FindProcesses("/app "), vm.FindProcesses("httpd"), vm.FindProcesses("crun"), vm.FindProcesses("runc"))
		if supervisors := s.FindSupervisors(); len(remaining) > 0 || len(supervisors) != 1 {
			return fmt.Errorf("got pod processes %v and supervisors %v, expected only one supervisor", remaining, supervisors)
		}
		return nil
	})
}
