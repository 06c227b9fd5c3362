//go:build linux

package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// unit is the unit of a row's samples. Lower values are better for every unit.
type unit string

const (
	millis    unit = " ms"
	mebibytes unit = " MiB"
	percent   unit = "%"
)

// target is the requirement for Berth's median: an absolute limit, or a ratio to the lowest median of referenceColumns.
type target struct {
	limit            float64
	referenceColumns []column
	// minSpeedup is the required ratio of the reference median to Berth's. It applies if baseline is empty.
	minSpeedup float64
	// tolerancePercent is how much slower than the baseline Berth may be.
	tolerancePercent float64
	baseline         string
}

func newLimitTarget(limit float64) target { return target{limit: limit} }

// newSpeedupTarget returns a target relative to the fastest of peers or, if there are none, of all peers.
func newSpeedupTarget(minSpeedup float64, peers ...column) target {
	if len(peers) == 0 {
		peers = peerColumns
	}
	return target{minSpeedup: minSpeedup, referenceColumns: peers}
}

func newBaselineTarget(tolerancePercent float64, baseline string) target {
	return target{tolerancePercent: tolerancePercent, baseline: baseline, referenceColumns: []column{baselineColumn}}
}

// row is one row of the results table.
type row struct {
	Title   string
	unit    unit
	targets []target
	samples map[column][]float64
	failed  map[column]bool
}

func (r *row) computeMedian(col column) (value float64, ok bool) {
	sorted := slices.Sorted(slices.Values(r.samples[col]))
	if len(sorted) == 0 || r.failed[col] {
		return 0, false
	}
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2, true
}

// formatNumber formats value with about three significant digits.
func formatNumber(value float64) string {
	decimals := 0
	for limit := 100.0; value < limit && decimals < 3; limit /= 10 {
		decimals++
	}
	return strconv.FormatFloat(value, 'f', decimals, 64)
}

// formatCell returns the median of a column, followed by its minimum and maximum if they differ.
func (r *row) formatCell(col column) string {
	median, ok := r.computeMedian(col)
	if r.failed[col] {
		return "failed"
	} else if !ok {
		return ""
	}
	text := formatNumber(median) + string(r.unit)
	if low, high := formatNumber(slices.Min(r.samples[col])), formatNumber(slices.Max(r.samples[col])); low != high {
		text += " (" + low + "–" + high + ")"
	}
	return text
}

func (r *row) formatTarget(g target) string {
	switch {
	case g.referenceColumns == nil:
		return fmt.Sprint(g.limit, r.unit)
	case g.baseline == "" && len(g.referenceColumns) < len(peerColumns):
		return fmt.Sprintf("%vx %s", g.minSpeedup, joinFormatted(g.referenceColumns, " and ", func(c column) string { return columnTitles[c] }))
	case g.baseline == "":
		return fmt.Sprintf("%vx", g.minSpeedup)
	case g.tolerancePercent == 0:
		return fmt.Sprintf("no slower than %s: %s", g.baseline, r.formatCell(baselineColumn))
	default:
		return fmt.Sprintf("within %v%% of %s: %s", g.tolerancePercent, g.baseline, r.formatCell(baselineColumn))
	}
}

func (r *row) formatResult(requirement target) string {
	berthMedian, ok := r.computeMedian(berthColumn)
	best := math.Inf(1)
	for _, col := range requirement.referenceColumns {
		if referenceMedian, ok := r.computeMedian(col); ok {
			best = min(best, referenceMedian)
		}
	}
	labels := map[bool]string{true: "met", false: "**missed**"}
	switch {
	case !ok:
		return "not measured"
	case requirement.referenceColumns == nil:
		return labels[berthMedian <= requirement.limit]
	case math.IsInf(best, 1):
		return "nothing to compare"
	case requirement.baseline != "":
		return fmt.Sprintf("%+.0f%%, %s", 100*(berthMedian/best-1), labels[berthMedian <= best*(1+requirement.tolerancePercent/100)])
	default:
		// Round down, so that a ratio just below the target is not printed as equal to it.
		return fmt.Sprintf("%.1fx, %s", math.Floor(10*best/berthMedian)/10, labels[best/berthMedian >= requirement.minSpeedup])
	}
}

// String returns the row in Markdown.
func (r *row) String() string {
	cells := []string{
		r.Title, r.formatCell(berthColumn), joinFormatted(peerColumns, " | ", r.formatCell),
		joinFormatted(r.targets, "; ", r.formatTarget), joinFormatted(r.targets, "; ", r.formatResult), strconv.Itoa(len(r.samples[berthColumn])),
	}
	return "| " + strings.Join(cells, " | ") + " |"
}

func joinFormatted[T any](values []T, separator string, format func(T) string) string {
	var texts []string
	for _, value := range values {
		texts = append(texts, format(value))
	}
	return strings.Join(texts, separator)
}
