package lifecycle

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"berth/internal/pod"
	"berth/test/testutil"
)

// simulatedSchedule is the schedule of a simulated manifest. The simulator starts at midnight UTC.
type simulatedSchedule struct {
	cron        string
	concurrency pod.ConcurrencyPolicy
	// startingDeadline is 0 for no limit.
	startingDeadline time.Duration
	isSuspended      bool
}

func (s simulatedSchedule) applyTo(spec *pod.Spec) {
	if s.cron == "" {
		return
	}
	spec.Scheduled = true
	spec.Policy.Schedule = &pod.Schedule{
		Cron: s.cron, TimeZone: "UTC", Concurrency: s.concurrency, Suspend: s.isSuspended, SuccessfulHistoryLimit: 2, FailedHistoryLimit: 1,
	}
	if s.startingDeadline > 0 {
		spec.Policy.Schedule.StartingDeadline = &s.startingDeadline
	}
}

// checkScheduledStart checks that a run starts only after its launch is in the record, once for its time, and as the concurrency
// policy allows.
func (s *simulator) checkScheduledStart(runNumber int) {
	runs := s.record.Schedule.Runs
	index := slices.IndexFunc(runs, func(run pod.JobRun) bool { return run.Number == runNumber })
	if index < 0 || s.record.mustStop() {
		s.fatalf("run %d starts without an entry, or while the pod is stopped", runNumber)
	}
	if s.record.getSchedule().Concurrency != pod.ConcurrencyAllow && s.buildObservation().HasAliveRun() {
		s.fatalf("run %d starts while another is alive", runNumber)
	}
	if scheduledTime := runs[index].ScheduledTime; scheduledTime != nil {
		if slices.ContainsFunc(s.startedTimes, scheduledTime.Equal) || scheduledTime.After(s.now.Add(s.wallClockOffset)) {
			s.fatalf("the run for %v starts early or twice", scheduledTime)
		}
		s.startedTimes = append(s.startedTimes, *scheduledTime)
	}
}

// buildCronJob returns a job that runs for duration, every ten minutes.
func buildCronJob(concurrency pod.ConcurrencyPolicy, duration time.Duration) manifest {
	return manifest{id: 1, isJob: true, startDelay: duration, schedule: simulatedSchedule{cron: "*/10 * * * *", concurrency: concurrency}}
}

func newScheduledSimulator(t *testing.T, declared manifest) *simulator {
	s := newSimulator(t, 0)
	s.declareManifest(declared)
	s.runFor(time.Minute)
	return s
}

// assertStarts compares the scheduled times of all started runs with expected, such as "00:10 00:20".
func (s *simulator) assertStarts(expected string) {
	s.t.Helper()
	var times []string
	for _, startedTime := range s.startedTimes {
		times = append(times, startedTime.Format("15:04"))
	}
	if actual := strings.Join(times, " "); actual != expected {
		s.fatalf("expected starts for %q, got %q", expected, actual)
	}
}

// assertRuns compares the runs in the status with expected, such as "1:Succeeded 2:Running".
func (s *simulator) assertRuns(expected string) {
	s.t.Helper()
	var runs []string
	for _, run := range s.buildStatus().Schedule.Runs {
		runs = append(runs, fmt.Sprint(run.Number, ":", run.Result))
	}
	if actual := strings.Join(runs, " "); actual != expected {
		s.fatalf("expected the runs %q, got %q", expected, actual)
	}
}

func (s *simulator) requestJobRun() (err error) {
	s.record, err = s.record.RequestJobRun()
	return err
}

func TestSchedule_RunsOnlyAtItsTimes(t *testing.T) {
	s := newScheduledSimulator(t, buildCronJob(pod.ConcurrencyAllow, time.Minute))
	status := s.buildStatus()
	testutil.AssertEqual(t, "state", fmt.Sprint(status.Phase, " ", status.Update, " ", len(s.runs)), "Scheduled Current 0")
	testutil.AssertEqual(t, "next time", status.Schedule.NextTime.Format("15:04"), "00:10")
	testutil.AssertEqual(t, "timer", s.requeueAt, *status.Schedule.NextTime)
	testutil.AssertEqual(t, "history", s.record.History[0].Result, pod.ResultScheduled)

	s.runFor(39*time.Minute + time.Second)
	s.assertStarts("00:10 00:20 00:30 00:40")
	s.assertRuns("2:Succeeded 3:Succeeded 4:Running")
	testutil.AssertEqual(t, "update during a run", s.buildStatus().Update, pod.UpdateCurrent)
	testutil.AssertEqual(t, "logs of run 2 are kept", slices.Contains(s.record.ListLoggedRuns(), 2), true)
	testutil.AssertEqual(t, "logs of run 1 are kept", slices.Contains(s.record.ListLoggedRuns(), 1), false)
}

func TestSchedule_FailedRunIsNotAFailedUpdate(t *testing.T) {
	failing := buildCronJob(pod.ConcurrencyAllow, time.Minute)
	failing.behavior = crashesBeforeReady
	s := newScheduledSimulator(t, failing)
	s.runFor(25 * time.Minute)
	s.assertRuns("2:Failed")
	status := s.buildStatus()
	testutil.AssertEqual(t, "state", fmt.Sprint(status.Phase, " ", status.Update, " ", status.Reason), "Scheduled Current RunFailed")
	testutil.AssertEqual(t, "retryable", s.record.IsRetryable(), false)
}

func TestSchedule_ConcurrencyPolicies(t *testing.T) {
	for policy, expected := range map[pod.ConcurrencyPolicy][2]string{
		pod.ConcurrencyAllow:   {"00:10 00:20 00:30", "1:Succeeded 2:Running 3:Running"},
		pod.ConcurrencyForbid:  {"00:10 00:30", "1:Succeeded 2:Running"},
		pod.ConcurrencyReplace: {"00:10 00:20 00:30", "2:Replaced 3:Running"},
	} {
		s := newScheduledSimulator(t, buildCronJob(policy, 25*time.Minute))
		s.runFor(35 * time.Minute)
		s.assertStarts(expected[0])
		s.assertRuns(expected[1])
	}
}

func TestSchedule_ConcurrentRunsAreLimited(t *testing.T) {
	s := newScheduledSimulator(t, buildCronJob(pod.ConcurrencyAllow, 24*time.Hour))
	s.runFor(3 * time.Hour)
	testutil.AssertEqual(t, "runs", len(s.runs), MaxConcurrentRuns)
	testutil.AssertContains(t, s.buildStatus().Message, "a run is due", "the limit")
}

func TestSchedule_DowntimeIsCaughtUpOnce(t *testing.T) {
	s := newScheduledSimulator(t, buildCronJob(pod.ConcurrencyForbid, time.Minute))
	s.killAgent(34 * time.Minute)
	s.rebootHost()
	s.hasSnapshot = true
	s.runFor(30 * time.Second)
	s.assertStarts("00:30")

	s.rebootHost()
	s.runFor(6 * time.Minute) // The source stays unreadable.
	s.assertStarts("00:30 00:40")
	s.assertRuns("1:Failed 2:Succeeded")
}

func TestSchedule_StartingDeadline(t *testing.T) {
	declared := buildCronJob(pod.ConcurrencyForbid, time.Minute)
	declared.schedule.startingDeadline = 2 * time.Minute
	s := newScheduledSimulator(t, declared)
	for _, downtime := range []time.Duration{10 * time.Minute, 10 * time.Minute} { // until 00:11, and from 00:13 until 00:23
		s.killAgent(downtime)
		s.hasSnapshot = true
		s.runFor(2 * time.Minute)
	}
	s.assertStarts("00:10")
	s.assertRuns("1:Succeeded 0:Missed")
	testutil.AssertContains(t, s.buildStatus().Message, "00:20:00Z did not start")
}

func TestSchedule_SuspendAndEdit(t *testing.T) {
	declared := buildCronJob(pod.ConcurrencyAllow, time.Minute)
	declared.schedule.isSuspended = true
	s := newScheduledSimulator(t, declared)
	s.runFor(24 * time.Minute)
	s.assertStarts("")
	testutil.AssertEqual(t, "has a timer or a next time", !s.requeueAt.IsZero() || s.buildStatus().Schedule.NextTime != nil, false)

	declared.schedule.isSuspended = false
	s.declareManifest(declared)
	s.runFor(3 * time.Minute)
	s.assertStarts("00:20")

	declared.schedule.cron = "27,33 * * * *"
	s.declareManifest(declared)
	s.runFor(20 * time.Minute)
	s.assertStarts("00:20 00:33")
}

func TestSchedule_UpdateLetsTheRunFinish(t *testing.T) {
	for hasPersistentData, expected := range map[bool]string{false: "1:Running 2:Running", true: "1:Running"} {
		declared := buildCronJob(pod.ConcurrencyAllow, 15*time.Minute)
		declared.hasPersistentData = hasPersistentData
		s := newScheduledSimulator(t, declared)
		s.runFor(10 * time.Minute)
		s.declareManifest(declared.buildSuccessor(healthy))
		s.runFor(time.Minute)
		testutil.AssertEqual(t, "update", s.buildStatus().Update, pod.UpdateCurrent)
		s.runFor(9 * time.Minute)
		s.assertRuns(expected)
		s.runFor(5 * time.Minute)
		s.assertRuns("1:Succeeded 2:Running")
		testutil.AssertEqual(t, "digest of run 2", s.runs[2].digest, "2@0")
	}
}

func TestSchedule_ContinuesWhileTheManifestIsRejected(t *testing.T) {
	declared := buildCronJob(pod.ConcurrencyAllow, time.Minute)
	s := newScheduledSimulator(t, declared)
	s.declareManifest(declared.buildSuccessor(unparsable))
	s.runFor(11 * time.Minute)
	s.rebootHost()
	s.hasSnapshot = true
	s.runFor(10 * time.Minute)
	s.assertStarts("00:10 00:20")
}

func TestSchedule_ReplacesAndIsReplacedByAService(t *testing.T) {
	s := newScheduledSimulator(t, manifest{id: 7})
	s.declareManifest(buildCronJob(pod.ConcurrencyAllow, 5*time.Minute))
	s.runFor(10 * time.Minute)
	testutil.AssertDeepEqual(t, s.listRunNumbers(), []int{2})

	s.declareManifest(manifest{id: 8})
	s.runFor(10 * time.Minute)
	s.assertEventCount(pod.EventSucceeded, 1)
	testutil.AssertEqual(t, "ready", s.buildStatus().Ready, true)
	testutil.AssertDeepEqual(t, s.record.Schedule, ScheduleState{})
}

func TestSchedule_Commands(t *testing.T) {
	s := newScheduledSimulator(t, buildCronJob(pod.ConcurrencyForbid, 2*time.Minute))
	testutil.RequireNoError(t, s.requestJobRun())
	s.runFor(time.Minute)
	s.assertRuns("1:Running")
	testutil.AssertContains(t, fmt.Sprint(s.requestJobRun()), "run 1 is still running")

	s.oracle.restartRequested = true
	s.record = s.record.RequestRestart()
	s.runFor(time.Minute)
	s.assertRuns("1:Failed")
	testutil.AssertEqual(t, "restart", s.record.Restart, Restart{})

	s.record = s.record.RequestStop()
	s.runFor(20 * time.Minute)
	testutil.AssertContains(t, fmt.Sprint(s.requestJobRun()), "berth start")
	s.assertStarts("")
	s.record = s.record.RequestStart()
	s.runFor(time.Minute)
	s.assertStarts("00:20")
}

func TestSchedule_StepsOfTheWallClock(t *testing.T) {
	s := newScheduledSimulator(t, buildCronJob(pod.ConcurrencyAllow, time.Minute))
	s.runFor(11 * time.Minute)
	s.wallClockOffset -= 5 * time.Minute
	s.runFor(15 * time.Minute)
	s.assertStarts("00:10 00:20")
	s.wallClockOffset -= 23 * time.Hour
	s.runFor(10 * time.Minute)
	s.assertStarts("00:10 00:20 01:30")
}

// The agent is killed at random points of every run, for less than the period of the schedule.
func TestSchedule_NoRunIsDoubledOrLost(t *testing.T) {
	for seed := range uint64(40) {
		s := newSimulator(t, seed)
		declared := buildCronJob(pickRandom(s.rng, pod.ConcurrencyAllow, pod.ConcurrencyForbid, pod.ConcurrencyReplace), time.Minute)
		s.declareManifest(declared)
		s.runFor(time.Minute)
		for period := 1; period <= 6; period++ {
			s.advanceClock(s.now.Truncate(10*time.Minute).Add(10*time.Minute).Sub(s.now), false)
			for range s.rng.IntN(8) {
				s.hasSnapshot = true
				s.reconcilePod(s.withProbability(40))
				for _, operation := range s.listOperations() {
					s.runOperation(operation, s.withProbability(20))
				}
				current := s.record.Current
				if isStarting := current.isLaunched() && s.runs[current.RunNumber].Phase == pod.RunCreated; !isStarting && s.withProbability(15) {
					s.rebootHost()
				} else if s.withProbability(15) {
					declared.id++
					s.declareManifest(declared)
				}
			}
			s.hasSnapshot = true
			s.runFor(5 * time.Minute)
			if stored := decodeRecord(t, encodeRecord(t, s.record)); !reflect.DeepEqual(stored.Schedule, s.record.Schedule) {
				s.fatalf("the schedule's state changes when it is stored")
			}
		}
		s.assertStarts("00:10 00:20 00:30 00:40 00:50 01:00")
	}
}
