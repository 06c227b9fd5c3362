package kube

import (
	"os"
	"slices"
	"testing"

	"berth/test/testutil"
)

func TestReference_ListsAllKindsAndFieldPaths(t *testing.T) {
	page, err := os.ReadFile("../../../../docs/reference/manifest-kubernetes.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, keyword := range slices.Concat(workloadKinds, scalarFieldPaths) {
		testutil.AssertContains(t, string(page), "`"+keyword+"`")
	}
}
