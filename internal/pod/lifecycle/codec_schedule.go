package lifecycle

import (
	"time"

	"berth/internal/pod"
)

type storedSchedule struct {
	Cron         string            `json:"cron,omitempty"`
	TimeZone     string            `json:"timeZone,omitempty"`
	HandledUntil time.Time         `json:"handledUntil,omitzero"`
	RunRequested bool              `json:"runRequested,omitempty"`
	Runs         []pod.JobRun      `json:"runs,omitempty"`
	EarlierRuns  []*storedInstance `json:"earlierRuns,omitempty"`
}

func encodeSchedule(state *ScheduleState) storedSchedule {
	stored := storedSchedule{
		Cron: state.Cron, TimeZone: state.TimeZone, HandledUntil: state.HandledUntil, RunRequested: state.RunRequested, Runs: state.Runs,
	}
	for _, instance := range state.EarlierRuns {
		stored.EarlierRuns = append(stored.EarlierRuns, encodeInstance(instance))
	}
	return stored
}

func decodeSchedule(stored *storedSchedule) ScheduleState {
	state := ScheduleState{
		Cron: stored.Cron, TimeZone: stored.TimeZone, HandledUntil: stored.HandledUntil, RunRequested: stored.RunRequested, Runs: stored.Runs,
	}
	for _, instance := range stored.EarlierRuns {
		if instance != nil {
			state.EarlierRuns = append(state.EarlierRuns, decodeInstance(instance))
		}
	}
	return state
}
