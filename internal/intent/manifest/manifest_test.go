package manifest

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"berth/internal/platform/errdefs"
	"berth/internal/pod"
	"berth/test/testutil"
)

var updateGolden = flag.Bool("update", false, "rewrite the expected specs and the tables in docs/reference")

const podKey = pod.KeyPodPrefix + "x"

func readFile(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(data), "\r\n", "\n")
}

func requireAccepted(t testing.TB, key, text string) Result {
	t.Helper()
	result, err := Parse(key, text)
	if err != nil {
		t.Fatalf("rejected:\n%v\nin:\n%s", err, text)
	}
	return result
}

func requireRejected(t testing.TB, key, text string, expected ...string) string {
	t.Helper()
	_, err := Parse(key, text)
	if !errdefs.IsPermanent(err) {
		t.Fatalf("got %v, expected a permanent error for:\n%.2000s", err, text)
	}
	testutil.AssertContains(t, err.Error(), expected...)
	return err.Error()
}

func assertWarnings(t testing.TB, result Result, expected ...string) {
	t.Helper()
	testutil.AssertContains(t, strings.Join(result.Warnings, "\n"), expected...)
}

func assertGoldenFile(t *testing.T, path, got string) {
	t.Helper()
	if *updateGolden {
		if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if diff := cmp.Diff(readFile(t, path), got); diff != "" {
		t.Errorf("%s is out of date; review the change, then run this test with -update (-file +code)\n%s", path, diff)
	}
}

type fixture struct{ path, key, text string }

// loadCompleteFixtures returns manifests that together use every supported field and no other.
func loadCompleteFixtures(t testing.TB) []fixture {
	t.Helper()
	paths, err := filepath.Glob("testdata/complete/*.yaml")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no fixtures: %v", err)
	}
	var fixtures []fixture
	for _, path := range paths {
		text := readFile(t, path)
		fixtures = append(fixtures, fixture{path, InferKey(text), text})
	}
	return fixtures
}

func TestParse_CompleteFixtures(t *testing.T) {
	for _, f := range loadCompleteFixtures(t) {
		data, err := json.MarshalIndent(requireAccepted(t, f.key, f.text), "", "  ")
		if err != nil {
			t.Fatal(err)
		}
		assertGoldenFile(t, strings.TrimSuffix(f.path, ".yaml")+".json", string(data)+"\n")
	}
}

func TestParse_Samples(t *testing.T) {
	var cases map[string]struct {
		Key, Warns, Names string
		Accept            bool
		Env               map[string]string
		Argv              []string
	}
	if err := json.Unmarshal([]byte(readFile(t, "testdata/samples/expected.json")), &cases); err != nil {
		t.Fatal(err)
	}
	files, _ := filepath.Glob("testdata/samples/*.yaml")
	testutil.AssertDeepEqual(t, len(cases), len(files))
	for file, expected := range cases {
		t.Run(file, func(t *testing.T) {
			text := readFile(t, "testdata/samples/"+file)
			if !expected.Accept {
				requireRejected(t, expected.Key, text, expected.Names)
				return
			}
			result := requireAccepted(t, expected.Key, text)
			assertWarnings(t, result, expected.Warns)
			resolved := result.Spec.Containers[0].Resolve(nil, nil)
			env := map[string]string{}
			for _, variable := range resolved.Env {
				name, text, _ := strings.Cut(variable, "=")
				env[name] = text
			}
			testutil.AssertDeepEqual(t, env, expected.Env)
			testutil.AssertDeepEqual(t, append(resolved.Command, resolved.Args...), expected.Argv)
		})
	}
}

func TestInferKey(t *testing.T) {
	for text, expected := range map[string]string{
		"spec: {containers: []}":                     pod.KeyContainerDeclaration,
		"spec: {containers: []}\n---\n\t@ broken":    pod.KeyContainerDeclaration,
		"kind: Pod\nmetadata: {name: a.b}\nspec: {}": "berth-pod-a-b",
		"id: shop\nlaunchables: {}":                  "berth-pod-shop",
		"kind: Pod":                                  "berth-pod-app",
		"[":                                          "berth-pod-app",
		"id: " + strings.Repeat("a", 200):            "berth-pod-" + strings.Repeat("a", 117),
		"kind: Service\nmetadata: {name: svc}\nspec: {}\n---\nkind: Job\nmetadata: {name: job}": "berth-pod-job",
	} {
		testutil.AssertDeepEqual(t, InferKey(text), expected)
	}
}

func TestParse_PasteErrors(t *testing.T) {
	for text, expected := range map[string]string{
		"```yaml\nkind: Pod\n```\n":           "Markdown fence",
		"kind: Pod\nspec:\u00a0{}\n":          "line 2 has a no-break space",
		"{\n  // web\n  \"kind\": \"Pod\"\n}": "line 2 has a // comment",
		"spec:\n\tcontainers: []\n":           "not tabs",
		"kind: Ｐｏｄ\n":                         `"Ｐｏｄ"`,
	} {
		requireRejected(t, podKey, text, expected)
	}
}

func TestParse_KeySelectsFormat(t *testing.T) {
	const text = "kind: Pod\nspec: {containers: [{name: a, image: app}]}"
	for key, expected := range map[string]bool{pod.KeyContainerDeclaration: true, pod.KeyKonletDeclaration: true, podKey: false} {
		testutil.AssertDeepEqual(t, requireAccepted(t, key, text).Spec.Compat.BlockOnKonlet, expected)
	}
	requireRejected(t, "startup-script", text, "is not a manifest key")
	requireRejected(t, pod.KeyPodPrefix, text, "pod name")
	requireRejected(t, podKey, "spec: {containers: [{name: a, image: app}]}", "add kind: Pod", pod.KeyContainerDeclaration)
}

func TestParse_AnnotationsInEveryFormat(t *testing.T) {
	for key, body := range map[string]string{
		pod.KeyContainerDeclaration: "spec: {containers: [{image: app}]}",
		"berth-pod-kube":            "kind: Pod\nspec: {containers: [{name: a, image: app}]}",
		"berth-pod-p2":              "id: a\nlaunchables: {a: {launchable_type: hoist, location: /a.tar.gz}}",
	} {
		withAnnotations := func(annotations string) string { return "metadata: {annotations: {" + annotations + "}}\n" + body }
		defaultPolicy := pod.Policy{ReadyDeadline: pod.DefaultReadyDeadline, DeletionGracePeriod: pod.DefaultDeletionGracePeriod}
		testutil.AssertDeepEqual(t, requireAccepted(t, key, body).Spec.Policy, defaultPolicy)

		result := requireAccepted(t, key, withAnnotations(
			"berth/ready-deadline: 1ms, berth/deletion-grace: 2ms, berth/stop-grace: 3ms, berth/rollback: no, berth/update: recreate"))
		testutil.AssertDeepEqual(t, result.Spec.Policy,
			pod.Policy{ReadyDeadline: 1e6, DeletionGracePeriod: 2e6, Rollback: new(false), UpdateMode: pod.UpdateRecreate})
		testutil.AssertDeepEqual(t, result.Spec.StopGracePeriod, 3e6)
		testutil.AssertDeepEqual(t, result.Spec.Annotations, nil)
		testutil.AssertDeepEqual(t, result.Warnings, nil)

		requireRejected(t, key, withAnnotations("berth/rolback: true"), "did you mean berth/rollback?")
		requireRejected(t, key, withAnnotations("Berth/update: overlap"), "did you mean berth/update?")
		requireRejected(t, key, withAnnotations("berth/stop-grace: 30"), "with a unit")
		requireRejected(t, key, withAnnotations("berth/stop-grace: -1s"), "with a unit")
		requireRejected(t, key, withAnnotations("berth/ready-deadline: 0s"), "greater than zero")
		requireRejected(t, key, withAnnotations("berth/update: rolling"), "overlap or recreate")
		requireRejected(t, key, withAnnotations("berth/rollback: maybe"), "true or false")
	}
}
