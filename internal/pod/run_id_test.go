package pod

import "testing"

func TestParseRunID_InvertsString(t *testing.T) {
	for _, expected := range []RunID{{"web", 1}, {"a.1", 20}, {"-", 3}} {
		if actual, ok := ParseRunID(expected.String()); !ok || actual != expected {
			t.Errorf("expected %v, got %v, %v", expected, actual, ok)
		}
	}
	for _, text := range []string{"", "web", "7", ".1", "web.", "web.0", "web.01", "web.+1", "../web.1"} {
		if actual, ok := ParseRunID(text); ok {
			t.Errorf("%q: expected a failure, got %v", text, actual)
		}
	}
}
