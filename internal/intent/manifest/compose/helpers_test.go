package compose

import (
	"encoding/json"
	"strings"
	"testing"

	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
	"berth/test/testutil"
)

// result is an accepted file.
type result struct {
	specs    map[string]pod.Spec
	warnings []string
}

// getContainer returns the main container of a service.
func (r result) getContainer(service string) pod.Container {
	containers := r.specs[service].Containers
	return containers[len(containers)-1]
}

// parseText parses text as the application "app".
func parseText(text string) (result, error) {
	parser := yamlnode.NewParser(yamlnode.Options{})
	parsed := result{specs: map[string]pod.Spec{}}
	if documents := parser.Decode(text); documents != nil {
		for _, spec := range Parse(parser, "app", documents) {
			parsed.specs[spec.Membership.Member] = spec
		}
	}
	parsed.warnings = parser.Warnings()
	return parsed, parser.Err()
}

// requireAccepted parses text, and checks that a JSON round trip does not change the specs.
func requireAccepted(t *testing.T, text string) result {
	t.Helper()
	parsed, err := parseText(text)
	testutil.RequireNoError(t, err)
	var decoded map[string]pod.Spec
	testutil.RequireNoError(t, json.Unmarshal(testutil.MustGet(json.Marshal(parsed.specs)), &decoded))
	testutil.AssertDeepEqual(t, decoded, parsed.specs)
	return parsed
}

func requireRejected(t *testing.T, text string) string {
	t.Helper()
	_, err := parseText(text)
	if err == nil {
		t.Fatalf("expected an error for:\n%s", text)
	}
	return err.Error()
}

// formatService returns a file with the service "web", whose fields start on line 4. Top-level keys follow a line "===".
func formatService(fields string) string {
	fields, topLevel, _ := strings.Cut(fields, "\n===\n")
	return "services:\n  web:\n    image: nginx\n    " + strings.ReplaceAll(fields, "\n", "\n    ") + "\n" + topLevel
}

func assertWarnings(t *testing.T, parsed result, prefixes ...string) {
	t.Helper()
	if len(parsed.warnings) != len(prefixes) {
		t.Fatalf("got the warnings %q, expected %q", parsed.warnings, prefixes)
	}
	for i, prefix := range prefixes {
		if !strings.HasPrefix(parsed.warnings[i], prefix) {
			t.Errorf("got the warning %q, expected the prefix %q", parsed.warnings[i], prefix)
		}
	}
}
