package manifest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode"

	"go.yaml.in/yaml/v4"
	textunicode "golang.org/x/text/encoding/unicode"

	"berth/internal/intent/manifest/podfield"
	"berth/internal/platform/errdefs"
	"berth/internal/pod"
	"berth/test/testutil"
)

// documentTree is a decoded manifest that a test can modify.
type documentTree []*yaml.Node

func decodeTree(t testing.TB, text string) documentTree {
	t.Helper()
	var documents documentTree
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			return documents
		} else if err != nil {
			t.Fatal(err)
		}
		documents = append(documents, doc.Content[0])
	}
}

func (documents documentTree) listNodes() []*yaml.Node {
	all := slices.Clone(documents)
	for i := 0; i < len(all); i++ {
		all = append(all, all[i].Content...)
	}
	return all
}

func (documents documentTree) encodeYAML(t testing.TB, indent int) string {
	t.Helper()
	var output strings.Builder
	encoder := yaml.NewEncoder(&output)
	encoder.SetIndent(indent)
	for _, doc := range documents {
		if err := encoder.Encode(doc); err != nil {
			t.Fatal(err)
		}
	}
	return output.String()
}

func TestParse_IndependentOfLayout(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, f := range loadCompleteFixtures(t) {
		expected := requireAccepted(t, f.key, f.text).Spec
		for range 30 {
			documents := decodeTree(t, f.text)
			random.Shuffle(len(documents), reflect.Swapper(documents))
			for _, node := range documents.listNodes() {
				randomizeStyle(random, node)
			}
			text := "# a comment\n\n" + documents.encodeYAML(t, 2+random.IntN(5))
			if random.IntN(2) == 0 {
				text = strings.ReplaceAll(text, "\n", "\r\n")
			}
			switch random.IntN(3) {
			case 0:
				text = "\ufeff" + text
			case 1:
				text, _ = textunicode.UTF16(textunicode.LittleEndian, textunicode.UseBOM).NewEncoder().String(text)
			}
			testutil.AssertDeepEqual(t, requireAccepted(t, f.key, text).Spec, expected)
		}
	}
}

func randomizeStyle(random *rand.Rand, node *yaml.Node) {
	switch {
	case node.Kind != yaml.ScalarNode:
		node.Style = []yaml.Style{0, yaml.FlowStyle}[random.IntN(2)]
	case node.Tag == "!!str":
		node.Style = []yaml.Style{0, yaml.SingleQuotedStyle, yaml.DoubleQuotedStyle}[random.IntN(3)]
	}
	if node.Kind == yaml.MappingNode {
		pairs := slices.Collect(slices.Chunk(node.Content, 2))
		random.Shuffle(len(pairs), reflect.Swapper(pairs))
		node.Content = slices.Concat(pairs...)
	}
}

func TestParse_JSONEqualsYAML(t *testing.T) {
	for _, f := range loadCompleteFixtures(t) {
		var documents []any
		if err := (&yaml.Node{Kind: yaml.SequenceNode, Content: decodeTree(t, f.text)}).Decode(&documents); err != nil {
			t.Fatal(err)
		}
		root := documents[0]
		if len(documents) > 1 {
			root = map[string]any{"kind": "List", "items": documents}
		}
		text, err := json.MarshalIndent(root, "", "\t")
		if err != nil {
			t.Fatal(err)
		}
		testutil.AssertDeepEqual(t, requireAccepted(t, f.key, string(text)).Spec, requireAccepted(t, f.key, f.text).Spec)
	}
}

// A field that a schema lists but the parser never reads would accept a value of any type.
func TestParse_EveryFieldIsValidated(t *testing.T) {
	coveredFields := map[string]bool{}
	for _, f := range loadCompleteFixtures(t) {
		documents := decodeTree(t, f.text)
		for _, node := range documents.listNodes() {
			if node.Kind != yaml.MappingNode {
				continue
			}
			for pair := range slices.Chunk(node.Content, 2) {
				coveredFields[pair[0].Value] = true
				if pair[0].Value == "workers" {
					continue // A p2 config may contain any type.
				}
				original := *pair[1]
				*pair[1] = *decodeTree(t, "[[wrong]]")[0]
				result, err := Parse(f.key, documents.encodeYAML(t, 2))
				warnings := fmt.Sprint(result.Warnings)
				if err == nil && !strings.Contains(warnings, "ignored: it is not a") && !strings.Contains(warnings, "; the Service is ignored") {
					t.Errorf("%s:%d: %s accepts a value of the wrong type", f.path, pair[0].Line, pair[0].Value)
				}
				*pair[1] = original
			}
		}
	}
	for _, format := range listFormats() {
		for _, schema := range format.Schemas() {
			for _, field := range schema.Fields {
				if !coveredFields[field] {
					t.Errorf("no fixture has the field %s of %s", field, schema.Name)
				}
			}
		}
	}
}

func TestParse_MutatedManifests(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	replacements := decodeTree(t,
		`[~, "", [], {}, [~], 0, -1, 1e99, true, "..", /, "\e[2J\n", "\0", !!binary /w==, {"\e": x}, {[a]: b}, {<<: x}]`)[0].Content
	for _, f := range loadCompleteFixtures(t) {
		for range 250 {
			documents := decodeTree(t, f.text)
			nodes := documents.listNodes()
			for range 1 + random.IntN(2) {
				*nodes[random.IntN(len(nodes))] = *replacements[random.IntN(len(replacements))]
			}
			assertInvariants(t, f.key, documents.encodeYAML(t, 2))
		}
	}
}

func FuzzParse(f *testing.F) {
	paths, _ := filepath.Glob("testdata/*/*.yaml")
	for _, path := range paths {
		f.Add(readFile(f, path))
	}
	f.Fuzz(func(t *testing.T, text string) {
		assertInvariants(t, pod.KeyContainerDeclaration, text)
		assertInvariants(t, podKey, text)
		assertApplicationInvariants(t, text)
	})
}

// assertInvariants asserts the invariants of Parse that apply to every input.
func assertInvariants(t *testing.T, key, text string) {
	t.Helper()
	result, err := Parse(key, text)
	messages := result.Warnings
	if err != nil {
		messages = strings.Split(err.Error(), "\n")
	}
	for _, message := range messages {
		if strings.ContainsFunc(message, unicode.IsControl) {
			t.Errorf("control character in %q", message)
		}
	}
	if err != nil {
		testutil.AssertDeepEqual(t, errdefs.IsPermanent(err), true)
		return
	}

	data, err := json.Marshal(result.Spec)
	var stored pod.Spec
	if err := errors.Join(err, json.Unmarshal(data, &stored)); err != nil {
		t.Fatal(err)
	}
	if !reflect.DeepEqual(stored, result.Spec) || !reflect.DeepEqual(requireAccepted(t, key, text), result) {
		testutil.AssertDeepEqual(t, stored, result.Spec)
		t.Fatalf("the spec differs after a JSON round trip or a second parse:\n%s", text)
	}
	if violation := findInvariantViolation(&result.Spec); violation != "" {
		t.Fatalf("%s in:\n%s", violation, text)
	}
	if pinned, err := PinImages(key, text, func(string) (string, error) { return "pinned" + digestSuffix, nil }); err == nil {
		testutil.AssertDeepEqual(t, len(requireAccepted(t, key, pinned).Spec.Containers), len(result.Spec.Containers))
	}
}

// findInvariantViolation describes an invariant of pod.Spec that spec violates, or returns "".
func findInvariantViolation(spec *pod.Spec) string {
	countTrue := func(set ...bool) int { return len(slices.DeleteFunc(set, func(b bool) bool { return !b })) }
	if !slices.ContainsFunc(spec.Containers, func(container pod.Container) bool { return container.Role == pod.RoleMain }) {
		return "no main container"
	}
	names := map[string]bool{}
	for _, container := range spec.Containers {
		if names[container.Name] || !podfield.IsValidName(container.Name) || countTrue(container.Image != "", container.Artifact != nil) != 1 {
			return "an invalid container"
		}
		names[container.Name] = true
		for _, mount := range container.Mounts {
			if _, ok := spec.FindVolume(mount.Volume); !ok || !strings.HasPrefix(mount.Path, "/") || podfield.HasParentSegment(mount.SubPath) {
				return "an invalid mount"
			}
		}
		for _, probe := range []*pod.Probe{container.StartupProbe, container.ReadinessProbe, container.LivenessProbe} {
			if probe == nil {
				continue
			}
			if action := probe.Action; countTrue(action.Exec != nil, action.HTTP != nil, action.TCP != nil, action.GRPC != nil) != 1 {
				return "an invalid probe"
			}
		}
	}
	for _, volume := range spec.Volumes {
		sourceCount := countTrue(
			volume.HostPath != nil, volume.EmptyDir != nil, volume.Disk != nil, volume.Files != nil, volume.NamedVolume != "")
		if !podfield.IsValidName(volume.Name) || sourceCount != 1 {
			return "an invalid volume"
		}
	}
	return ""
}
