package manifest

import (
	"errors"
	"strings"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
)

const digestSuffix = "@sha256:5f70bf18a086007016e948b04aed3b82103a36bea41755b6cddfaf10ace3c6ef"

func addDigest(reference string) (string, error) { return reference + digestSuffix, nil }

func TestParse_ImageReferences(t *testing.T) {
	for _, reference := range []string{
		"nginx", "r", "library/nginx:1.27", "localhost:5000/a/b:c", "[::1]:5000/app", "gcr.io/p/app" + digestSuffix, "app:1" + digestSuffix,
	} {
		spec := requireAccepted(t, pod.KeyContainerDeclaration, "spec: {containers: [{image: '"+reference+"'}]}").Spec
		testutil.AssertDeepEqual(t, spec.Containers[0].Image, reference)
	}
	for _, reference := range []string{
		"Nginx", "app:", "https://gcr.io/app", "app@sha256:abc", "${IMAGE}", "$HOST.io/app", " app", "gcr.io/", "gcr.io/../app",
	} {
		requireRejected(t, pod.KeyContainerDeclaration, "spec: {containers: [{image: '"+reference+"'}]}", "not an image reference")
	}
}

// In each manifest, § marks where the digest must appear.
func TestPinImages_PreservesOtherText(t *testing.T) {
	for _, marked := range []string{
		"# r.example/a:1\nspec:\n  containers:\n  - image:   r.example/a:1§ # r.example/a:1\n    args: [r.example/a:1]\n",
		"spec:\r\n  containers:\r\n  - image: 'app§'\r\n  - {name: é, image: \"image§\"}\r\n",
		`{"spec":{"containers":[{"image":"one§"},{"image":"two§"}]}}`,
		"spec:\n  containers:\n  - image: &app !!str app§\n  - image: *app\n",
		"spec:\n  containers:\n  - image: >- # app\n      app§\n",
		"kind: ConfigMap\nmetadata: {name: c}\ndata: {image: app}\n---\n" +
			"kind: Pod\nspec:\n  initContainers: [{name: i, image: init§}]\n  containers: [{name: a, image: app§}]\n",
		readFile(t, "testdata/complete/p2.yaml"),
	} {
		text := strings.ReplaceAll(marked, "§", "")
		got, err := PinImages(InferKey(text), text, addDigest)
		if err != nil {
			t.Errorf("%v in:\n%s", err, text)
		}
		testutil.AssertDeepEqual(t, got, strings.ReplaceAll(marked, "§", digestSuffix))
	}
}

func TestPinImages_Errors(t *testing.T) {
	for text, expected := range map[string]string{
		"spec: {containers: [{image: &i app, args: [*i]}]}": "would change too",
		`spec: {containers: [{image: "\x61pp"}]}`:           "escaped",
		"spec: {containers: []}":                            "at least one container",
	} {
		if _, err := PinImages(pod.KeyContainerDeclaration, text, addDigest); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got %v, expected %q", text, err, expected)
		}
	}
	registryErr := errors.New("registry down")
	if _, err := PinImages(podKey, buildPod("", ""), func(string) (string, error) { return "", registryErr }); !errors.Is(err, registryErr) {
		t.Errorf("got %v, expected %v", err, registryErr)
	}
}

func TestPinImages_ResolvesEachReferenceOnce(t *testing.T) {
	var resolvedReferences []string
	_, err := PinImages(podKey, readFile(t, "testdata/complete/job.yaml"), func(reference string) (string, error) {
		resolvedReferences = append(resolvedReferences, reference)
		return addDigest(reference)
	})
	testutil.AssertDeepEqual(t, err, nil)
	testutil.AssertDeepEqual(t, resolvedReferences, []string{"r.example/train"})
}
