package cmdutil

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

// RangeFlags contains --since and --tail, which select the most recent log lines or events.
type RangeFlags struct {
	// Since is zero if the flag is not set.
	Since time.Time
	// Tail is nil to select all items.
	Tail *int
}

// AddFlags adds both flags to cmd. itemName is the plural noun in their help text.
func (r *RangeFlags) AddFlags(cmd *cobra.Command, itemName string) {
	cmd.Flags().Func("since", "show only "+itemName+" since `TIME`, such as 10m or 2027-01-31T09:00:00Z", r.setSince)
	cmd.Flags().FuncP("tail", "n", "start with the last `N` "+itemName+" (default all)", r.setTail)
}

func (r *RangeFlags) setSince(text string) error {
	if age, err := time.ParseDuration(text); err == nil && age >= 0 {
		r.Since = time.Now().Add(-age)
		return nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", time.DateTime, time.DateOnly} {
		if since, err := time.ParseInLocation(layout, strings.ToUpper(text), time.Local); err == nil {
			r.Since = since
			return nil
		}
	}
	return errors.New("expected a duration such as 90s, 10m or 48h, a date, or a time such as 2027-01-31T09:00:00Z")
}

// setTail also accepts "all", as docker does, and "-1", as kubectl does.
func (r *RangeFlags) setTail(text string) error {
	if strings.EqualFold(text, "all") || text == "-1" {
		r.Tail = nil
		return nil
	}
	count, err := strconv.Atoi(text)
	if err != nil || count < 0 {
		return errors.New(`expected a non-negative integer or "all"`)
	}
	r.Tail = &count
	return nil
}
