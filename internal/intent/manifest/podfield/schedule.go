package podfield

import (
	"strconv"
	"strings"

	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
	"berth/internal/pod/timetable"
)

const (
	// MaxRunHistory is the maximum of each history limit of a schedule. It bounds the size of the pod's status.
	MaxRunHistory = 20
	maxCronLength = 256
)

// NewSchedule returns a schedule with the default history limits of Kubernetes.
func NewSchedule() *pod.Schedule {
	return &pod.Schedule{SuccessfulHistoryLimit: 3, FailedHistoryLimit: 1}
}

// ParseCron returns a required cron expression, with one space between its fields.
func ParseCron(value yamlnode.Value) string {
	expression := strings.Join(strings.Fields(value.Required().LimitLength(maxCronLength).Text()), " ")
	if _, err := timetable.Parse(expression, "UTC"); err != nil {
		// The library's message can repeat control characters of expression.
		cause := strconv.Quote(err.Error())
		value.Errorf(`%s is not a schedule such as "30 2 * * *" or "@daily": %s`,
			yamlnode.Quote(expression), strings.ReplaceAll(cause[1:len(cause)-1], `\"`, `"`))
	}
	return expression
}

// ParseTimeZone returns the IANA name of a time zone, or "" if value is missing.
func ParseTimeZone(value yamlnode.Value) string {
	name := value.Text()
	if _, err := timetable.LoadLocation(name); err != nil {
		value.Errorf("%s is not a time zone: use a name such as Europe/Berlin or Etc/UTC", yamlnode.Quote(name))
	}
	return name
}
