package compose

import (
	"time"

	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

// scheduleKeys are the keys of a service's x-berth that need the key schedule.
var scheduleKeys = []string{"time_zone", "concurrency", "starting_deadline", "suspend"}

// skipDeadline is the starting deadline that stands for missed_fires: skip. It is the resolution of a schedule.
const skipDeadline = time.Minute

// parseJobSettings parses the fields that make a pod a scheduled or one-shot job.
func (s *service) parseJobSettings() {
	triggers, cron := s.fields.Get("triggers"), s.extension.Get("schedule")
	switch {
	case triggers.IsSet() && cron.IsSet():
		cron.Errorf("cannot be set in a job; use triggers.schedule")
	case triggers.IsSet():
		s.setSchedule(parseTriggers(parseObject(triggers, triggersSchema)))
	case cron.IsSet():
		s.setSchedule(parseScheduleExtension(s.extension))
	}
	for _, key := range scheduleKeys {
		if field := s.extension.Get(key); field.IsSet() && !cron.IsSet() {
			field.Errorf("needs x-berth.schedule")
		}
	}
	mode := s.deploy.Get("mode").Enum("replicated", "global", "replicated-job", "global-job")
	oneShot := s.extension.Get("one_shot")
	switch {
	case oneShot.Bool() && s.spec.Scheduled:
		oneShot.Errorf("cannot be set together with a schedule; remove one of them")
	case oneShot.Bool() || !s.spec.Scheduled && (mode == "replicated-job" || mode == "global-job"):
		s.markOneShot()
	}
}

func (s *service) markOneShot() {
	s.spec.Job = true
	s.spec.OneShot = true
}

func (s *service) setSchedule(schedule *pod.Schedule) {
	s.spec.Job = true
	s.spec.Scheduled = true
	s.spec.Policy.Schedule = schedule
}

// newSchedule returns a schedule whose runs do not overlap.
func newSchedule(cron, timeZone yamlnode.Value) *pod.Schedule {
	schedule := podfield.NewSchedule()
	schedule.Cron = podfield.ParseCron(cron)
	schedule.TimeZone = podfield.ParseTimeZone(timeZone)
	schedule.Concurrency = pod.ConcurrencyForbid
	return schedule
}

func parseScheduleExtension(extension yamlnode.Object) *pod.Schedule {
	schedule := newSchedule(extension.Get("schedule"), extension.Get("time_zone"))
	switch extension.Get("concurrency").Enum("Allow", string(pod.ConcurrencyForbid), string(pod.ConcurrencyReplace)) {
	case "Allow":
		schedule.Concurrency = pod.ConcurrencyAllow
	case string(pod.ConcurrencyReplace):
		schedule.Concurrency = pod.ConcurrencyReplace
	}
	if deadline := extension.Get("starting_deadline"); !deadline.IsEmpty() {
		schedule.StartingDeadline = new(parseDuration(deadline))
		if *schedule.StartingDeadline < time.Second {
			deadline.Errorf("must be at least 1s")
		}
	}
	schedule.Suspend = extension.Get("suspend").Bool()
	return schedule
}

// parseTriggers returns the schedule of a top-level job. That of a job without one is suspended, so that only berth run-job starts it.
func parseTriggers(triggers yamlnode.Object) *pod.Schedule {
	manual := triggers.Get("manual")
	isManual := !manual.IsSet() || manual.Bool()
	if !isManual {
		manual.Warnf("ignored: berth run-job can start every job")
	}
	items := triggers.Get("schedule").Items()
	if len(items) == 0 {
		if !manual.IsSet() {
			triggers.Errorf("needs schedule or manual")
		}
		schedule := newSchedule(triggers.WithText("@yearly"), triggers.AsNull())
		schedule.Suspend = true
		return schedule
	}
	if len(items) > 1 {
		items[1].Errorf("not supported: a job has one schedule; add a job that extends this one, with schedule: !override")
	}
	if !items[0].IsMap() {
		return newSchedule(items[0], items[0].AsNull())
	}
	object := parseObject(items[0], scheduleSchema)
	schedule := newSchedule(object.Get("cron"), object.Get("timezone"))
	object.Get("concurrency").SupportedEnum("use forbid", []string{"forbid"}, "queue")
	if object.Get("missed_fires").Enum("one", "skip") == "skip" {
		schedule.StartingDeadline = new(skipDeadline)
	}
	return schedule
}
