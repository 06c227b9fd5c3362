package compose

import (
	"encoding/json"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"unicode"

	"github.com/compose-spec/compose-go/v2/format"
	"github.com/compose-spec/compose-go/v2/template"
	"github.com/compose-spec/compose-go/v2/types"
	"go.yaml.in/yaml/v4"

	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
	"berth/test/testutil"
)

func FuzzParse(f *testing.F) {
	for _, name := range append(testutil.MustGet(filepath.Glob("testdata/*/compose.yaml")), "testdata/fields.yaml") {
		f.Add(string(testutil.MustGet(os.ReadFile(name))))
	}
	for fields := range listRejectedFields() {
		f.Add(formatService(fields))
	}
	f.Fuzz(assertSafeResult)
}

// Byte mutations rarely leave valid YAML, so this test replaces each value of a file by one of every other shape.
func TestParse_HandlesAnyShapeInAnyField(t *testing.T) {
	var document yaml.Node
	testutil.RequireNoError(t, yaml.Unmarshal(testutil.MustGet(os.ReadFile("testdata/fields.yaml")), &document))
	requireAccepted(t, string(testutil.MustGet(yaml.Marshal(&document))))
	var replacements yaml.Node
	testutil.RequireNoError(t, yaml.Unmarshal([]byte(`[null, "", "\e:/../\0", [null], {"\e": [a]}]`), &replacements))
	var replaceChildren func(*yaml.Node)
	replaceChildren = func(parent *yaml.Node) {
		for i, child := range parent.Content {
			if parent.Kind == yaml.MappingNode && i%2 == 0 {
				continue
			}
			for _, replacement := range replacements.Content[0].Content {
				parent.Content[i] = replacement
				assertSafeResult(t, string(testutil.MustGet(yaml.Marshal(&document))))
			}
			parent.Content[i] = child
			replaceChildren(child)
		}
	}
	replaceChildren(&document)
}

// assertSafeResult checks that text yields printable diagnostics, and either an error or consistent specs.
func assertSafeResult(t *testing.T, text string) {
	parsed, err := parseText(text)
	diagnostics := parsed.warnings
	if err != nil {
		diagnostics = append(diagnostics, strings.Split(err.Error(), "\n")...)
	}
	if all := strings.Join(diagnostics, " "); strings.ContainsFunc(all, unicode.IsControl) {
		t.Errorf("a diagnostic has a control character: %q", all)
	}
	if err != nil {
		return
	}
	var decoded map[string]pod.Spec
	testutil.RequireNoError(t, json.Unmarshal(testutil.MustGet(json.Marshal(parsed.specs)), &decoded))
	if !reflect.DeepEqual(decoded, parsed.specs) {
		t.Errorf("a JSON round trip changes the specs of:\n%s", text)
	}
	for _, spec := range parsed.specs {
		assertConsistentSpec(t, spec)
	}
}

// assertConsistentSpec checks the properties of a spec on which the launcher relies.
func assertConsistentSpec(t *testing.T, spec pod.Spec) {
	for _, container := range spec.Containers {
		testutil.AssertEqual(t, "container has a valid name and an image", podfield.IsValidName(container.Name) && container.Image != "", true)
		for _, mount := range container.Mounts {
			_, isDeclared := spec.FindVolume(mount.Volume)
			if !isDeclared || mount.Path == "/" || mount.Path != path.Join("/", mount.Path) || podfield.HasParentSegment(mount.SubPath) {
				t.Errorf("invalid mount %+v", mount)
			}
		}
	}
	for _, volume := range spec.Volumes {
		hasValidSource := volume.Files != nil || podfield.IsValidName(volume.NamedVolume) ||
			volume.HostPath != nil && path.IsAbs(volume.HostPath.Path) || volume.Bind != nil && !podfield.HasParentSegment(volume.Bind.Path)
		if !podfield.IsValidName(volume.Name) || !hasValidSource {
			t.Errorf("invalid volume %+v", volume)
		}
	}
}

// parseScalar returns the result of parse for a string, and whether it was accepted.
func parseScalar[T any](text string, parse func(yamlnode.Value) T) (T, bool) {
	parser := yamlnode.NewParser(yamlnode.Options{})
	result := parse(parser.Decode("placeholder")[0].WithText(text))
	return result, !parser.HasErrors()
}

// Whatever short syntax Berth accepts must have the meaning that compose-go gives it.
func FuzzShortSyntax(f *testing.F) {
	for _, seed := range []string{
		"/data", "data:/data:ro,nocopy", "./a:/b:rw,rslave", "~/a:/b", "512m", "1.5 GiB", "1024", "1d2h", "90s", "a 'b c' \\d", "a; b",
		"80:80", "[::1]:80-81:90-91/udp", "1-9:80", "${A:-${B-b}}$$c", "${COMPOSE_PROJECT_NAME:+a}${A+b}",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		assertSameVolume(t, text)
		assertSamePorts(t, text)
		if size, ok := parseScalar(text, parseSize); ok && size < 1<<53 {
			var expected types.UnitBytes
			if expected.DecodeMapstructure(text) == nil {
				testutil.AssertEqual(t, "size", size, int64(expected))
			}
		}
		if arguments, ok := parseScalar(text, parseCommand); ok {
			var expected types.ShellCommand
			testutil.RequireNoError(t, expected.DecodeMapstructure(text))
			testutil.AssertDeepEqual(t, arguments, append([]string(nil), expected...))
		}
		if result, ok := parseScalar(text, (&interpolator{application: "app"}).interpolateScalar); ok {
			expected, err := template.Substitute(text, func(name string) (string, bool) {
				if name == projectNameVariable {
					return "app", true
				}
				return "", false
			})
			testutil.RequireNoError(t, err)
			testutil.AssertEqual(t, "interpolation", result, expected)
		}
	})
}

func assertSameVolume(t *testing.T, text string) {
	request, ok := parseScalar(text, parseShortVolume)
	// compose-go takes one letter for a Windows drive, has a special case for short texts, and does not split inside ${...}.
	isComparable := len(text) > 2 && !strings.Contains(text, "${") && !strings.HasPrefix(text, `\\`) &&
		len([]rune(request.source)) != 1
	if !ok || !isComparable {
		return
	}
	expected, err := format.ParseVolume(text)
	testutil.RequireNoError(t, err)
	testutil.AssertDeepEqual(t,
		[]string{string(request.kind), request.source, request.Path, strconv.FormatBool(request.ReadOnly)},
		[]string{expected.Type, expected.Source, expected.Target, strconv.FormatBool(expected.ReadOnly)})
}

func assertSamePorts(t *testing.T, text string) {
	ports, ok := parseScalar(text, func(value yamlnode.Value) []pod.Port { return new(project).parsePortSpec(value, value.Text()) })
	if !ok {
		return
	}
	hostPorts := map[uint32]int{}
	for _, port := range ports {
		hostPorts[uint32(port.ContainerPort)] = int(port.HostPort)
	}
	expected := map[uint32]int{}
	for _, port := range testutil.MustGet(types.ParsePortConfig(text)) {
		firstPort, _, _ := strings.Cut(port.Published, "-")
		expected[port.Target], _ = strconv.Atoi(firstPort) // An empty port is 0.
	}
	testutil.AssertDeepEqual(t, hostPorts, expected)
}
