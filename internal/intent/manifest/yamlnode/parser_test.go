package yamlnode_test

import (
	"fmt"
	"strings"
	"testing"

	"berth/internal/intent/manifest/yamlnode"
	"berth/test/testutil"
)

func TestEntries_KeyPolicies(t *testing.T) {
	const duplicate = "key: {a: 1, b: 1}\nkey: {b: 2}"
	const merge = "key: {a: 1}\n<<: {key: {a: 2}}"
	for name, testCase := range map[string]struct {
		options                    yamlnode.Options
		input, expected            string
		expectError, expectWarning bool
	}{
		"reject":       {yamlnode.Options{}, duplicate, "map[b:2]", true, false},
		"keep last":    {yamlnode.Options{DuplicateKeys: yamlnode.KeepLastDuplicate}, duplicate, "map[b:2]", false, true},
		"merge maps":   {yamlnode.Options{DuplicateKeys: yamlnode.MergeDuplicateMaps}, duplicate, "map[a:1 b:2]", false, true},
		"explicit key": {yamlnode.Options{}, merge, "map[a:1]", false, false},
		"merged key":   {yamlnode.Options{MergeOverridesEarlierKeys: true}, merge, "map[a:2]", false, false},
	} {
		t.Run(name, func(t *testing.T) {
			parser := yamlnode.NewParser(testCase.options)
			entries := parser.Decode(testCase.input)[0].Entries()
			testutil.AssertDeepEqual(t, fmt.Sprint(entries[0].TextMap()), testCase.expected)
			testutil.AssertDeepEqual(t, parser.HasErrors(), testCase.expectError)
			testutil.AssertDeepEqual(t, parser.Warnings() != nil, testCase.expectWarning)
		})
	}
}

func TestObject_FieldClasses(t *testing.T) {
	const input = "name: a\nignored: b\nwarned: c\nrejected: d\nrejectedEmpty: []\nnamw: e"
	schema := &yamlnode.Schema{
		Fields:   []string{"name"},
		Ignored:  []string{"ignored"},
		Warned:   yamlnode.FieldGroup{Fields: []string{"warned"}, Message: "reason"},
		Rejected: []yamlnode.FieldGroup{{Fields: []string{"rejected", "rejectedEmpty"}, Message: "remedy"}},
	}
	expectedErrors := []string{"line 4: rejected: not supported: remedy", "line 6: namw: unknown field; did you mean name?"}

	strict := yamlnode.NewParser(yamlnode.Options{})
	object := strict.Decode(input)[0].Object(schema)
	testutil.AssertDeepEqual(t, object.Get("name").Text(), "a")
	testutil.AssertDeepEqual(t, object.Get("ignored").IsSet(), false)
	testutil.AssertDeepEqual(t, strict.Warnings(), []string{"line 3: warned: ignored: reason"})
	testutil.AssertDeepEqual(t, strings.Split(strict.Err().Error(), "\n"), expectedErrors)

	permissive := yamlnode.NewParser(yamlnode.Options{UnknownFieldWarning: func(key, suggestion string) string { return key + suggestion }})
	permissive.Decode(input)[0].Object(schema)
	testutil.AssertDeepEqual(t, permissive.Warnings()[1], "line 6: namw: namw; did you mean name?")
	// The misspelling is listed with the errors because there is another error.
	testutil.AssertDeepEqual(t, strings.Split(permissive.Err().Error(), "\n"), expectedErrors)
}
