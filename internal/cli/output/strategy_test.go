package output

import (
	"slices"
	"testing"

	"berth/internal/pod"
)

func TestFormatStrategy(t *testing.T) {
	for strategy, expected := range map[pod.UpdateStrategy][]string{
		{Overlap: true, Rollback: true}: {"Overlap:  yes", "Rollback: yes"},
		{}:                              {"Overlap:  no", "Rollback: no"},
		{OverlapBlocker: "VOLUME /\x1b[2J\n", Rollback: true}: {`Overlap:  no, because VOLUME /\x1b[2J\n`, "Rollback: yes"},
	} {
		if actual := FormatStrategy(strategy); !slices.Equal(actual, expected) {
			t.Errorf("%+v: expected %q, got %q", strategy, expected, actual)
		}
	}
}
