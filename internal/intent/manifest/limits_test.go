package manifest

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"berth/internal/intent/manifest/podfield"
	"berth/internal/pod"
	"berth/test/testutil"
)

func repeatNumbered(count int, format string) string {
	var output strings.Builder
	for i := range count {
		fmt.Fprintf(&output, format, i+1, i)
	}
	return output.String()
}

// The test measures allocation instead of time, which is unreliable on a loaded machine.
func TestParse_LimitsBoundAllocation(t *testing.T) {
	largeText := strings.Repeat("x", 200<<10)
	for name, testCase := range map[string]struct{ text, expected string }{
		"size":          {strings.Repeat("#", MaxSize+1), "larger than the limit"},
		"alias bomb":    {"a0: &a0 x\n" + repeatNumbered(40, "a%[1]d: &a%[1]d [*a%[2]d, *a%[2]d, *a%[2]d]\n"), "aliases expanded"},
		"merge bomb":    {"a0: &a0 {x: y}\n" + repeatNumbered(25, "a%[1]d: &a%[1]d {<<: [*a%[2]d, *a%[2]d]}\n"), "aliases expanded"},
		"long aliases":  {"a: &a " + largeText + "\nb: [" + strings.Repeat("*a,", 1000) + "]", "aliases expanded"},
		"alias cycle":   {"a: &a [*a]", "nested deeper"},
		"nesting":       {strings.Repeat("[", 100) + strings.Repeat("]", 100), "nested deeper"},
		"open brackets": {strings.Repeat("[", MaxSize), "nested deeper"},
		"block nesting": {strings.Repeat("- ", MaxSize/2), "nested deeper"},
		"containers": {
			"kind: Pod\nspec: {containers: [" + strings.Repeat("{image: app},", podfield.MaxContainers+1) + "]}",
			"limit of 64 containers",
		},
	} {
		for _, key := range []string{podKey, pod.KeyContainerDeclaration} {
			t.Run(name+"/"+key, func(t *testing.T) { requireRejectedWithinLimits(t, key, testCase.text, testCase.expected) })
		}
	}
	config := "kind: ConfigMap\nmetadata: {name: c}\ndata: {a: " + largeText + "}\n---\n"
	for name, testCase := range map[string]struct{ text, expected string }{
		"variable bomb": {
			buildPod("env: [{name: A0, value: x},"+repeatNumbered(80, "{name: A%[1]d, value: $(A%[2]d)$(A%[2]d)},")+"]", ""),
			"expand beyond the limit",
		},
		"copied env": {config + buildPod("envFrom: ["+strings.Repeat("{configMapRef: {name: c}},", 5000)+"]", ""), "copy more than the limit"},
		"copied files": {
			config + buildPod("", "volumes: ["+repeatNumbered(5000, "{name: v%[1]d, configMap: {name: c}},")+"]"),
			"copy more than the limit",
		},
		"many errors": {buildPod("", repeatNumbered(20_000, "field%[1]d: x,")), "and 19950 more"},
		"copied labels": {
			"metadata: {labels: {a: " + largeText + "}}\n" + buildPod("", "volumes: [{name: v, downwardAPI: {items: ["+
				repeatNumbered(4000, "{path: p%[1]d, fieldRef: {fieldPath: metadata.labels}},")+"]}}]"),
			"copy more than the limit",
		},
	} {
		t.Run(name, func(t *testing.T) { requireRejectedWithinLimits(t, podKey, testCase.text, testCase.expected) })
	}
}

func requireRejectedWithinLimits(t *testing.T, key, text, expected string) {
	t.Helper()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	message := requireRejected(t, key, text, expected)
	runtime.ReadMemStats(&after)
	if allocated := (after.TotalAlloc - before.TotalAlloc) >> 20; allocated > 150 {
		t.Errorf("allocated %d MiB", allocated)
	}
	if len(message) > 16<<10 {
		t.Errorf("the message has %d bytes", len(message))
	}
}

func TestParse_LargeManifest(t *testing.T) {
	text := buildPod("env: ["+repeatNumbered(8000, "{name: A%[1]d, value: x},")+"]", "")
	testutil.AssertDeepEqual(t, len(requireAccepted(t, podKey, text).Spec.Containers[0].Env), 8000)
}

func BenchmarkParse(b *testing.B) {
	text := readFile(b, "testdata/complete/pod.yaml")
	for b.Loop() {
		requireAccepted(b, podKey, text)
	}
}
