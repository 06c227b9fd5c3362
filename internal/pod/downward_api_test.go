package pod

import "testing"

func TestDownwardAPIValues_LookupDividesCapacity(t *testing.T) {
	values := DownwardAPIValues{FieldHostCPUs: "2", FieldHostMemory: "1048577", FieldPodName: "web"}
	for _, test := range []struct {
		field    FieldRef
		divisor  int64
		expected string
	}{
		{FieldPodName, 0, "web"},
		{FieldHostCPUs, 0, "2"},
		{FieldHostCPUs, 1, "2000"},
		{FieldHostCPUs, 1500, "2"},
		{FieldHostMemory, 1 << 20, "2"},
		{FieldHostMemory, 1 << 60, "1"},
		{FieldPodIP, 1, ""},
	} {
		if actual, ok := values.Lookup(test.field, test.divisor); actual != test.expected || ok != (test.expected != "") {
			t.Errorf("%+v: got %q, %v", test, actual, ok)
		}
	}
}
