package metadata

import (
	"testing"

	"berth/internal/pod"
)

func TestTruncateReport_KeepsLastResultOfSchedule(t *testing.T) {
	schedule := &pod.ScheduleStatus{Runs: []pod.JobRun{
		{Number: 1, Result: pod.JobSucceeded}, {Number: 2, Result: pod.JobFailed}, {Number: 3, Result: pod.JobRunning},
	}}
	runs := TruncateReport(pod.Report{Pods: []pod.Status{{Schedule: schedule}}}, 1).Pods[0].Schedule.Runs
	if len(runs) != 1 || runs[0].Number != 2 || len(schedule.Runs) != 3 {
		t.Errorf("expected only run 2 and an unchanged argument, got %+v and %+v", runs, schedule.Runs)
	}
}
