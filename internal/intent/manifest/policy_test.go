package manifest

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"berth/internal/pod"
	"berth/test/testutil"
)

const (
	policyKey    = "berth-pod-web"
	pinnedSuffix = "@sha256:0000000000000000000000000000000000000000000000000000000000000000"
)

// newPolicyDeployment returns a Deployment with annotations on line 2 and additional spec fields on line 4.
func newPolicyDeployment(annotations, specFields string) string {
	return fmt.Sprintf(`kind: Deployment
metadata: {annotations: {%s}}
spec:
  %s
  template:
    spec:
      containers: [{name: app, image: "example.com/app:1", volumeMounts: [{name: uploads, mountPath: /uploads}]}]
      volumes: [{name: uploads, hostPath: {path: /srv/uploads}}, {name: cache, emptyDir: {}}]
`, annotations, specFields)
}

func TestPolicy_EveryFormatHasStableSpecHash(t *testing.T) {
	const annotations = "berth/min-ready: 1500ms, berth/rollback-window: 0s, berth/shared-volumes: '/b/, /a,/b'"
	for key, template := range map[string]string{
		policyKey:                   "{kind: Pod, metadata: {annotations: {%s}}, spec: {containers: [{name: a, image: a}]}}",
		pod.KeyContainerDeclaration: "{metadata: {annotations: {%s}}, spec: {containers: [{image: a}]}}",
		"berth-pod-p2":              "{id: a, metadata: {annotations: {%s}}, launchables: {a: {launchable_type: hoist, location: /a.tar.gz}}}",
	} {
		plain := requireAccepted(t, key, fmt.Sprintf(template, "")).Spec
		annotated := requireAccepted(t, key, fmt.Sprintf(template, annotations)).Spec
		testutil.AssertEqual(t, key+" min-ready", annotated.Policy.GetMinReady(), 1500*time.Millisecond)
		testutil.AssertEqual(t, key+" rollback window", annotated.Policy.GetRollbackWindow(), 0)
		testutil.AssertDeepEqual(t, annotated.Policy.SharedVolumes, []string{"/a", "/b"})
		testutil.AssertEqual(t, key+" spec hash", annotated.Hash(), plain.Hash())
	}
	plain := requireAccepted(t, policyKey, newPolicyDeployment("", "")).Spec
	followed := requireAccepted(t, policyKey, newPolicyDeployment("berth/auto-update: 5m", "minReadySeconds: 3")).Spec
	testutil.AssertEqual(t, "spec hash", followed.Hash(), plain.Hash())
}

func TestPolicy_MinReadySeconds(t *testing.T) {
	for value, expected := range map[string]struct {
		minReady time.Duration
		warning  string
	}{
		"":                    {pod.DefaultMinReady, ""},
		"0":                   {0, ""},
		"'30'":                {30 * time.Second, ""},
		"9223372036854775807": {24 * time.Hour, "line 4: spec.minReadySeconds: is reduced to the limit of 86400"},
		"-1":                  {pod.DefaultMinReady, "line 4: spec.minReadySeconds: ignored: it is not a non-negative integer"},
		"30s":                 {pod.DefaultMinReady, "line 4: spec.minReadySeconds: ignored: it is not a non-negative integer"},
		"{a: b}":              {pod.DefaultMinReady, "line 4: spec.minReadySeconds: ignored: it is not a non-negative integer"},
	} {
		for _, kind := range []string{"Deployment", "DaemonSet"} {
			result := requireAccepted(t, policyKey, strings.Replace(newPolicyDeployment("", "minReadySeconds: "+value), "Deployment", kind, 1))
			testutil.AssertEqual(t, kind+" with "+value, result.Spec.Policy.GetMinReady(), expected.minReady)
			testutil.AssertEqual(t, "warnings", strings.Join(result.Warnings, "\n"), expected.warning)
		}
	}
}

func TestPolicy_TemplateOverridesController(t *testing.T) {
	text := strings.Replace(newPolicyDeployment("berth/auto-update: 5m, berth/shared-volumes: missing", ""), "template:",
		"template:\n    metadata: {annotations: {berth/auto-update: off, berth/shared-volumes: [uploads]}}", 1)
	policy := requireAccepted(t, policyKey, text).Spec.Policy
	testutil.AssertEqual(t, "interval", policy.AutoUpdateInterval, 0)
	testutil.AssertDeepEqual(t, policy.SharedVolumes, []string{"uploads"})
}

func TestPolicy_Errors(t *testing.T) {
	annotate := func(annotations string) string { return newPolicyDeployment(annotations, "") }
	following := annotate("berth/auto-update: 5m")
	var manyPaths []string
	for i := range 65 {
		manyPaths = append(manyPaths, fmt.Sprint("/", i))
	}
	for text, expected := range map[string]string{
		annotate("berth/min-ready: 10"):           "must be a duration with a unit",
		annotate("berth/min-ready: 25h"):          "must be at most 24h",
		annotate("berth/rollback-window: -1s"):    "must be a duration",
		annotate("berth/rollback-window: 169h"):   "must be at most 168h",
		annotate("berth/auto-update: true"):       "must be an interval with a unit, such as 5m, or off",
		annotate("berth/auto-update: 0s"):         "must be off or at least 1s",
		annotate("berth/auto-update: 999ms"):      "must be off or at least 1s",
		annotate("berth/auto-update: 721h"):       "must be at most 720h",
		annotate("berth/shared-volumes: upload"):  `no volume is named "upload"; did you mean uploads?`,
		annotate("berth/shared-volumes: var/lib"): `no volume is named "var/lib"; use uploads or cache`,
		annotate("berth/shared-volumes: /"):       "cannot be the container's root",

		annotate("berth/shared-volumes: " + fmt.Sprintf("%q", strings.Join(manyPaths, ","))): "limit of 64 entries",

		strings.Replace(following, "app:1", "app:1"+pinnedSuffix, 1):                    "there is no tag to follow",
		strings.Replace(following, "name: app", "name: app, imagePullPolicy: Never", 1): "there is no tag to follow",

		"kind: Pod\nmetadata: {annotations: {berth/auto-update: 5m}}\nspec: {restartPolicy: Never, containers: [{name: a, image: a}]}": "job",
	} {
		_, err := Parse(policyKey, text)
		testutil.AssertContains(t, fmt.Sprint(err), "line 2: metadata.annotations.", expected)
	}

	_, err := Parse(policyKey, newPolicyDeployment("berth/min-ready: 1m", "minReadySeconds: 30"))
	testutil.AssertContains(t, fmt.Sprint(err), "line 4: spec.minReadySeconds: is 30, but berth/min-ready on line 2 is 1m; remove one")
	_, err = Parse(policyKey, "{kind: Pod, spec: {minReadySeconds: 30, containers: [{name: a, image: a}]}}")
	testutil.AssertContains(t, fmt.Sprint(err), "spec.minReadySeconds", "berth/min-ready")
}

func TestPolicy_Warnings(t *testing.T) {
	frequent := newPolicyDeployment("berth/auto-update: 2s", "")
	for text, expected := range map[string]string{
		frequent: "rate limit",
		newPolicyDeployment("berth/shared-volumes: cache", ""):    "each run has its own copy",
		newPolicyDeployment("berth/shared-volumes: /uploads", ""): `to share the volume "uploads", list its name`,

		"{kind: Pod, metadata: {annotations: {berth/min-ready: 1s}}, spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}": "job",
	} {
		testutil.AssertContains(t, fmt.Sprint(requireAccepted(t, policyKey, text).Warnings), expected)
	}
	testutil.AssertDeepEqual(t, requireAccepted(t, policyKey, strings.Replace(frequent, "example.com", "127.0.0.1:5000", 1)).Warnings, nil)
}

func TestPinImages_SkipsFollowedTags(t *testing.T) {
	for annotations, isPinned := range map[string]bool{"berth/auto-update: 5m": false, "berth/auto-update: off": true} {
		pinned, err := PinImages(policyKey, newPolicyDeployment(annotations, ""), func(reference string) (string, error) {
			return reference + pinnedSuffix, nil
		})
		testutil.RequireNoError(t, err)
		testutil.AssertEqual(t, "pinned with "+annotations, strings.Contains(pinned, pinnedSuffix), isPinned)
	}
}
