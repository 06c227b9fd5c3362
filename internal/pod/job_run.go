package pod

import (
	"slices"
	"time"
)

// ScheduleStatus is the state of a scheduled pod.
type ScheduleStatus struct {
	Cron string `json:"cron"`
	// TimeZone is empty for the VM's zone.
	TimeZone  string `json:"timeZone,omitempty"`
	Suspended bool   `json:"suspended,omitempty"`
	// NextTime is nil while the schedule is suspended, or the pod is stopped or deleted. It is in the past while a run is overdue.
	NextTime *time.Time `json:"next,omitempty"`
	// Runs has the running runs, and the finished ones that the history limits keep, oldest first.
	Runs []JobRun `json:"runs,omitempty"`
}

// FindLastResult returns the newest run that is not running.
func (s *ScheduleStatus) FindLastResult() (JobRun, bool) {
	for _, run := range slices.Backward(s.Runs) {
		if run.Result != JobRunning {
			return run, true
		}
	}
	return JobRun{}, false
}

// JobRun is one run of a scheduled pod. Its times are on the wall clock. Its JSON form is also stored.
type JobRun struct {
	// Number is the run number. It is 0 for JobMissed.
	Number int `json:"run,omitempty"`
	// ScheduledTime is nil for a run that `berth run-job` started.
	ScheduledTime *time.Time `json:"scheduled,omitempty"`
	StartTime     *time.Time `json:"started,omitempty"`
	EndTime       *time.Time `json:"finished,omitempty"`
	Result        JobResult  `json:"result"`
	// ExitCode is set if the run exited without a stop request.
	ExitCode *int   `json:"exitCode,omitempty"`
	Message  string `json:"message,omitempty"`
}

// JobResult is the outcome of a JobRun.
type JobResult string

// The results of a run. JobReplaced was stopped for a later run, and JobMissed did not start before its starting deadline.
const (
	JobRunning   JobResult = "Running"
	JobSucceeded JobResult = "Succeeded"
	JobFailed    JobResult = "Failed"
	JobReplaced  JobResult = "Replaced"
	JobMissed    JobResult = "Missed"
)
