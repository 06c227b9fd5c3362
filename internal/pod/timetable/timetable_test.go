package timetable_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"berth/internal/pod/timetable"
	"berth/test/testutil"
)

func parseTime(text string) time.Time { return testutil.MustGet(time.Parse(time.RFC3339, text)).UTC() }

func TestFindNext(t *testing.T) {
	for name, testCase := range map[string]struct {
		expression, zone string
		// times has the starting point, and then the expected results.
		times []string
	}{
		"skipped time runs once": {"30 2 * * *", "Europe/Berlin", []string{
			"2027-03-27T12:00:00+01:00", "2027-03-28T03:30:00+02:00", "2027-03-29T02:30:00+02:00",
		}},
		"repeated time runs once": {"0,30 2 * * *", "Europe/Berlin", []string{
			"2027-10-30T12:00:00+02:00", "2027-10-31T02:00:00+02:00", "2027-10-31T02:30:00+02:00", "2027-11-01T02:00:00+01:00",
		}},
		"start within the repeated hour": {"30 1 * * *", "America/New_York", []string{"2027-11-07T01:10:00-05:00", "2027-11-08T01:30:00-05:00"}},
		"hourly through the repeated hour": {"@hourly", "Europe/Berlin", []string{
			"2027-10-31T01:30:00+02:00", "2027-10-31T02:00:00+02:00", "2027-10-31T02:00:00+01:00", "2027-10-31T03:00:00+01:00",
		}},
		"hourly through the gap": {"30 * * * *", "Europe/Berlin", []string{
			"2027-03-28T01:00:00+01:00", "2027-03-28T01:30:00+01:00", "2027-03-28T03:30:00+02:00", "2027-03-28T04:30:00+02:00",
		}},
		"skipped midnight": {"@daily", "America/Havana", []string{
			"2027-03-13T12:00:00-05:00", "2027-03-14T01:00:00-04:00", "2027-03-15T00:00:00-04:00",
		}},
		"half-hour change": {"45 1 * * *", "Australia/Lord_Howe", []string{
			"2027-04-03T12:00:00+11:00", "2027-04-04T01:45:00+11:00", "2027-04-05T01:45:00+10:30",
		}},
		"day of month or of week": {"0 0 13 * fri", "UTC", []string{"2027-01-09T00:00:00Z", "2027-01-13T00:00:00Z", "2027-01-15T00:00:00Z"}},
		"leap day":                {"0 0 29 2 *", "UTC", []string{"2096-03-01T00:00:00Z", "2104-02-29T00:00:00Z"}},
		"interval":                {"@every 90m", "Asia/Tokyo", []string{"2027-01-09T00:10:00Z", "2027-01-09T01:30:00Z", "2027-01-09T03:00:00Z"}},
	} {
		t.Run(name, func(t *testing.T) {
			table := testutil.MustGet(timetable.Parse(testCase.expression, testCase.zone))
			for i, expected := range testCase.times[1:] {
				testutil.AssertDeepEqual(t, table.FindNext(parseTime(testCase.times[i])), parseTime(expected))
			}
		})
	}
}

func TestFindNext_DailyTimeOccursOnEveryDayOnce(t *testing.T) {
	for _, zone := range []string{"Europe/Berlin", "America/New_York", "America/Santiago", "Australia/Lord_Howe", "Africa/Cairo"} {
		location := testutil.MustGet(time.LoadLocation(zone))
		for _, expression := range []string{"0 0 * * *", "30 1 * * *", "0 2 * * *", "15 2 * * *", "0 3 * * *", "30 23 * * *"} {
			table := testutil.MustGet(timetable.Parse(expression, zone))
			next := time.Date(2027, 1, 1, 0, 0, 0, -1, location)
			for day := 1; day <= 365; day++ {
				next = table.FindNext(next)
				if next.In(location).YearDay() != day {
					t.Fatalf("%q in %s: time %d is %v", expression, zone, day, next.In(location))
				}
			}
		}
	}
}

func TestFindLatest_EqualsIteration(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, expression := range []string{"*/7 * * * *", "* 2 * * *", "30 2 * * 0", "@every 61s"} {
		table := testutil.MustGet(timetable.Parse(expression, "Europe/Berlin"))
		for range 100 {
			after := parseTime("2027-10-30T00:00:00Z").Add(time.Duration(random.Int64N(int64(24 * time.Hour))))
			until := after.Add(time.Duration(random.IntN(1440)) * time.Minute).Truncate(time.Minute)
			var expected time.Time
			for next := table.FindNext(after); !next.After(until); next = table.FindNext(next) {
				expected = next
			}
			testutil.AssertDeepEqual(t, table.FindLatest(after, until), expected)
		}
	}
}

func TestParse_Errors(t *testing.T) {
	for _, arguments := range [][2]string{
		{""}, {"* * * *"}, {"* * * * * *"}, {"60 * * * *"}, {"0 0 30 2 *"}, {"@reboot"}, {"@manual"}, {"@every 1ms"}, {"TZ=UTC @daily"},
		{"@daily", "Local"}, {"@daily", "Mars/Olympus"}, {"@daily", "../../etc/passwd"},
	} {
		if _, err := timetable.Parse(arguments[0], arguments[1]); err == nil {
			t.Errorf("Parse(%q, %q) succeeded", arguments[0], arguments[1])
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, expression := range []string{"*/5 1-3 ? jan,DEC 7", "@weekly", "@every 1h", "0 0 31 * 1/2"} {
		f.Add(expression)
	}
	now := parseTime("2027-01-01T00:00:00Z")
	f.Fuzz(func(t *testing.T, expression string) {
		if table, err := timetable.Parse(expression, "Europe/Berlin"); err == nil && !table.FindNext(now).After(now) {
			t.Errorf("%q has no time after %v", expression, now)
		}
	})
}
