package status

import (
	"cmp"
	"fmt"
	"strconv"
	"time"

	"berth/internal/cli/output"
	"berth/internal/pod"
)

// addSchedule adds the fields of a CronJob.
func (r renderer) addSchedule(fields fieldList, schedule *pod.ScheduleStatus) {
	fields.addText("Schedule:", fmt.Sprintf("%s (%s)", schedule.Cron, cmp.Or(schedule.TimeZone, "the VM's time zone")))
	last := output.NewCell("none yet")
	if run, found := schedule.FindLastResult(); found {
		last = formatJobResult(run)
		if endTime := cmp.Or(run.EndTime, run.ScheduledTime); endTime != nil {
			last.Text += fmt.Sprintf(", %s (%s ago)", formatLocalTime(*endTime), r.formatAge(endTime))
		}
	}
	fields.addField("Last result:", last)
	next := r.formatNextRun(schedule)
	if schedule.NextTime != nil {
		next = fmt.Sprintf("%s (%s)", formatLocalTime(*schedule.NextTime), next)
	}
	fields.addText("Next run:", next)
}

// formatScheduleSummary returns the MESSAGE cell of a CronJob.
func (r renderer) formatScheduleSummary(schedule *pod.ScheduleStatus) output.Cell {
	next := "next run " + r.formatNextRun(schedule)
	if schedule.NextTime == nil {
		next = r.formatNextRun(schedule)
	}
	run, found := schedule.FindLastResult()
	if !found {
		return output.NewCell(next)
	}
	return output.NewColorCell(fmt.Sprintf("last run %s; %s", run.Result, next), formatJobResult(run).Color)
}

func (r renderer) formatNextRun(schedule *pod.ScheduleStatus) string {
	switch next := schedule.NextTime; {
	case schedule.Suspended:
		return "suspended"
	case next == nil:
		return "not scheduled"
	case !next.After(r.now):
		return "due"
	default:
		return "in " + formatDuration(next.Sub(r.now))
	}
}

// renderJobRuns returns the table of a CronJob's runs, whose numbers select their logs.
func (r renderer) renderJobRuns(runs []pod.JobRun) string {
	table := output.NewTable(r.style, "RUN", "STARTED", "DURATION", "RESULT")
	for _, run := range runs {
		number, started, duration := "-", "-", "-"
		if run.Number != 0 {
			number = strconv.Itoa(run.Number)
		}
		if start := cmp.Or(run.StartTime, run.ScheduledTime); start != nil {
			started = formatLocalTime(*start)
		}
		if run.StartTime != nil {
			duration = formatDuration(cmp.Or(run.EndTime, &r.now).Sub(*run.StartTime))
		}
		table.AddRow(output.NewCell(number), output.NewCell(started), output.NewCell(duration), formatJobResult(run))
	}
	return table.Render()
}

func formatJobResult(run pod.JobRun) output.Cell {
	result := output.NewCell(string(run.Result))
	if run.ExitCode != nil && *run.ExitCode != 0 {
		result.Text += fmt.Sprintf(" with exit code %d", *run.ExitCode)
	}
	if run.Result == pod.JobFailed || run.Result == pod.JobMissed {
		result.Color = output.Red
	}
	return result
}

func formatLocalTime(instant time.Time) string { return instant.Local().Format(time.DateTime + " MST") }
