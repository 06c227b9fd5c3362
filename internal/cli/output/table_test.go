package output

import "testing"

func TestTable_ColorAndMaxWidth(t *testing.T) {
	table := NewTable(Style{UseColor: true, MaxWidth: 12})
	table.AddRow(NewColorCell("é", Red), NewCell("a long message"), NewCell("truncated"))
	table.AddRow(NewCell("web"), NewCell(""))
	const expected = "\x1b[31mé\x1b[0m    a long…\nweb\n"
	if got := table.Render(); got != expected {
		t.Errorf("expected %q, got %q", expected, got)
	}
}
