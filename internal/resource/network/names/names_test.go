package names

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"berth/test/testutil"
)

func newAddress(lastByte byte) netip.Addr { return netip.AddrFrom4([4]byte{198, 18, 0, lastByte}) }

func newZone() *Zone {
	return &Zone{Records: []Record{
		{Name: "shop-db.berth.internal", Address: newAddress(101), Pod: "shop-db"},
		{Name: "db", Address: newAddress(101), Pod: "shop-db", Application: "shop", Network: "back"},
		{Name: "db", Address: newAddress(101), Pod: "shop-db", Application: "shop", Network: "admin"},
		{Name: "web", Address: newAddress(102), Pod: "shop-blue", Application: "shop", Network: "front"},
		{Name: "web", Address: newAddress(103), Pod: "shop-green", Application: "shop", Network: "front"},
		{Name: "cache", Address: newAddress(104), Application: "blog"},
		{Name: "cache", Address: newAddress(105), Application: "wiki"},
		{Name: "alone.berth.internal", Pod: "alone"},
	}}
}

func TestResolve_AppliesScopes(t *testing.T) {
	for _, c := range []struct {
		client         Client
		name, expected string
	}{
		{Client{}, "shop-db.berth.internal", "[198.18.0.101]"},
		{Client{}, "shop-db", "[]"},
		{Client{}, "db", "[]"},
		{Client{Application: "shop", Networks: []string{"back", "admin"}}, "db", "[198.18.0.101]"},
		{Client{Application: "shop", Networks: []string{"front"}}, "db", "[]"},
		{Client{Application: "other", Networks: []string{"back"}}, "db", "[]"},
		{Client{Application: "shop", Networks: []string{"front"}}, "web", "[198.18.0.102 198.18.0.103]"},
		{Client{Application: "shop", Networks: []string{"back"}, Pod: "shop-db", Address: newAddress(2)}, "db", "[198.18.0.2]"},
		{Client{}, "cache", "[198.18.0.104]"},
		{Client{Application: "wiki"}, "cache", "[198.18.0.105]"},
		{Client{Pod: "alone", Address: newAddress(2)}, "alone.berth.internal", "[198.18.0.2]"},
		{Client{}, "alone.berth.internal", "[]"},
	} {
		testutil.AssertEqual(t, fmt.Sprintf("%s for %+v", c.name, c.client), fmt.Sprint(newZone().Resolve(c.client, c.name)), c.expected)
	}
}

func applyEdits(zone *Zone, content string) string {
	for _, edit := range zone.PlanHostsEdits(Client{}, []byte(content)) {
		content = content[:edit.Offset] + edit.Text + content[min(len(content), edit.Offset+len(edit.Text)):]
	}
	return content
}

func TestPlanHostsEdits_MovesNoLine(t *testing.T) {
	zone := &Zone{Records: []Record{{Name: "one", Address: newAddress(1)}, {Name: "alias", Address: newAddress(2)}}}
	content := applyEdits(zone, "192.0.2.1 Alias")
	testutil.AssertEqual(t, "first content", content, "192.0.2.1 Alias\n198.18.0.1\tone\t# berth\n")
	content = applyEdits(&Zone{}, content+"192.0.2.2 added\n")
	testutil.AssertEqual(t, "after a deletion", content, "192.0.2.1 Alias\n#98.18.0.1\tone\t# berth\n192.0.2.2 added\n")
	testutil.AssertEqual(t, "copy", string(CopyHostsLines([]byte("base"), []byte(content))), "base")
	content = applyEdits(&Zone{Records: []Record{{Name: "two", Address: newAddress(3)}}}, content)
	testutil.AssertEqual(t, "after an addition", content, "192.0.2.1 Alias\n198.18.0.3\ttwo\t# berth\n192.0.2.2 added\n")
	testutil.AssertEqual(t, "copy", string(CopyHostsLines([]byte("base"), []byte(content))), "base\n198.18.0.3\ttwo\t# berth\n")
}

func FuzzPlanHostsEdits(f *testing.F) {
	f.Add("127.0.0.1 localhost\n")
	f.Add("198.18.0.104\tcache\t# berth\n198.18.0.104\tcache\t# berth\n#\t# berth\nno newline")
	f.Fuzz(func(t *testing.T, content string) {
		content += "\n"
		edited := applyEdits(newZone(), content)
		if edits := newZone().PlanHostsEdits(Client{}, []byte(edited)); len(edits) > 0 {
			t.Errorf("a second update of %q has the edits %+v", edited, edits)
		}
		listForeignLines := func(text string) []string {
			return slices.DeleteFunc(slices.Collect(strings.Lines(text)), func(line string) bool { return strings.HasSuffix(line, hostsMarker) })
		}
		testutil.AssertDeepEqual(t, listForeignLines(edited), listForeignLines(content))
	})
}
