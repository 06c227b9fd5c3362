// Package timetable computes the times of a cron expression in a time zone.
//
// A time that a daylight-saving change skips occurs once, shifted by the length of the gap. A time that a change repeats
// occurs only the first time, unless the expression selects every hour. The zone database is embedded, and the host's is
// preferred if it has the zone.
package timetable

import (
	"errors"
	"fmt"
	"strings"
	"time"
	_ "time/tzdata" // Minimal images and Windows have no zone database.

	cron "github.com/netresearch/go-cron"
)

const (
	// parserOptions select the syntax of Kubernetes. An interval counts from the Unix epoch, so it needs no stored start.
	parserOptions = cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor |
		cron.DowOrDom | cron.LenientSteps | cron.DowStepToSaturday | cron.StrictDays | cron.AlignEvery
	// maxSearchYears covers the longest distance between two leap days.
	maxSearchYears = 8
	allHours       = 1<<24 - 1
)

// Timetable is a parsed expression. It is immutable.
type Timetable struct {
	schedule cron.Schedule
	location *time.Location
}

// LoadLocation returns the zone with the IANA name timeZone, or the host's zone if timeZone is empty.
func LoadLocation(timeZone string) (*time.Location, error) {
	if timeZone == "" {
		return time.Local, nil
	}
	location, err := time.LoadLocation(timeZone)
	if err != nil || location == time.Local {
		return nil, fmt.Errorf("unknown time zone %.100q", timeZone)
	}
	return location, nil
}

// Parse parses expression, which has five fields or is a macro such as "@daily". See LoadLocation for timeZone.
func Parse(expression, timeZone string) (Timetable, error) {
	location, err := LoadLocation(timeZone)
	if err != nil {
		return Timetable{}, err
	}
	expression = strings.TrimSpace(expression)
	if strings.Contains(expression, "TZ=") {
		return Timetable{}, errors.New("the time zone has a field of its own")
	}
	schedule, err := cron.MustNewParser(parserOptions).WithMaxSearchYears(maxSearchYears).Parse(expression)
	if err != nil {
		return Timetable{}, err
	}
	parsed := Timetable{schedule: schedule, location: location}
	if parsed.FindNext(time.Unix(0, 0)).IsZero() {
		return Timetable{}, errors.New("it selects no time")
	}
	return parsed, nil
}

// FindNext returns the first time after the given one, in UTC, or the zero time if there is none.
func (t Timetable) FindNext(after time.Time) time.Time {
	fields, hasFields := t.schedule.(*cron.SpecSchedule)
	skipsRepeats := hasFields && fields.Hour&allHours != allHours
	// A schedule that was parsed without a zone uses that of its argument.
	next := t.schedule.Next(after.In(t.location))
	for skipsRepeats && !next.IsZero() && isRepeated(next.In(t.location)) {
		next = t.schedule.Next(next)
	}
	return next.UTC()
}

// isRepeated reports whether the clock of the zone of instant has shown the same time before, because it was set back.
func isRepeated(instant time.Time) bool {
	zoneStart, _ := instant.ZoneBounds()
	_, offset := instant.Zone()
	_, previousOffset := zoneStart.Add(-time.Second).Zone()
	return !zoneStart.IsZero() && instant.Sub(zoneStart) < time.Duration(previousOffset-offset)*time.Second
}

// FindLatest returns the last time in the interval (after, until], in UTC, or the zero time if there is none. Its cost is
// logarithmic in the length of the interval.
func (t Timetable) FindLatest(after, until time.Time) time.Time {
	isWithin := func(candidate time.Time) bool { return !candidate.IsZero() && !candidate.After(until) }
	latest := t.FindNext(after)
	if !isWithin(latest) {
		return time.Time{}
	}
	// A binary search. No time lies in (limit, until].
	for limit := until; limit.Sub(latest) >= time.Second; {
		middle := latest.Add(limit.Sub(latest) / 2)
		if next := t.FindNext(middle); isWithin(next) {
			latest = next
		} else {
			limit = middle
		}
	}
	return latest
}
