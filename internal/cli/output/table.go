package output

import (
	"cmp"
	"math"
	"strings"
	"unicode/utf8"
)

// Cell is one table cell. Its text may be untrusted; Table.AddRow escapes it.
type Cell struct {
	Text  string
	Color Color
}

// NewCell returns a cell in the default color.
func NewCell(text string) Cell { return Cell{Text: text} }

// NewColorCell returns a cell in the given color.
func NewColorCell(text string, color Color) Cell { return Cell{Text: text, Color: color} }

// Table aligns rows in columns. Unlike text/tabwriter, it excludes color sequences from the column width, and it
// preserves the widths across calls to Render, so that streamed rows line up with earlier ones.
type Table struct {
	style            Style
	pendingRows      [][]Cell
	columnWidths     []int
	hasPendingHeader bool
	wrapsLastColumn  bool
}

// NewTable returns a table with the given header row, or with no header row if headings is empty.
func NewTable(style Style, headings ...string) *Table {
	table := &Table{style: style}
	if len(headings) > 0 {
		row := make([]Cell, len(headings))
		for i, heading := range headings {
			row[i] = NewColorCell(heading, Bold)
		}
		table.AddRow(row...)
		table.hasPendingHeader = true
	}
	return table
}

// WrapLastColumn makes a row that exceeds Style.Width continue its last column on further lines, and returns t.
func (t *Table) WrapLastColumn() *Table {
	t.wrapsLastColumn = true
	return t
}

// AddRow escapes the cells of row in place and appends it, without its trailing empty cells.
func (t *Table) AddRow(row ...Cell) {
	for i := range row {
		row[i].Text = EscapeControlChars(row[i].Text)
		t.ReserveWidth(i, utf8.RuneCountInString(row[i].Text))
	}
	for len(row) > 0 && row[len(row)-1].Text == "" {
		row = row[:len(row)-1]
	}
	t.pendingRows = append(t.pendingRows, row)
}

// ReserveWidth makes the column with the given index at least width runes wide.
func (t *Table) ReserveWidth(column, width int) {
	for len(t.columnWidths) <= column {
		t.columnWidths = append(t.columnWidths, 0)
	}
	t.columnWidths[column] = max(t.columnWidths[column], width)
}

// Render returns the rows that were added since the previous call.
func (t *Table) Render() string {
	var text strings.Builder
	for i, row := range t.pendingRows {
		row, continuation := t.wrapRow(row, i == 0 && t.hasPendingHeader)
		text.WriteString(t.renderRow(row) + "\n" + continuation)
	}
	t.pendingRows = nil
	t.hasPendingHeader = false
	return text.String()
}

// columnPadding is the number of spaces between two columns.
const columnPadding = 2

func (t *Table) renderRow(row []Cell) string {
	var text strings.Builder
	remainingWidth := cmp.Or(t.style.MaxWidth, math.MaxInt)
	for i, cell := range row {
		length := utf8.RuneCountInString(cell.Text)
		if length > remainingWidth {
			cell.Text = string([]rune(cell.Text)[:remainingWidth-1]) + "…"
		}
		text.WriteString(t.style.Colorize(cell.Color, cell.Text))
		remainingWidth -= t.columnWidths[i] + columnPadding
		if remainingWidth <= 0 || i == len(row)-1 {
			break
		}
		text.WriteString(strings.Repeat(" ", t.columnWidths[i]+columnPadding-length))
	}
	return text.String()
}

// wrapRow returns the cells of the first line of row, and its further lines. If the last column is narrow, its whole text moves
// below the row, and its heading is omitted.
func (t *Table) wrapRow(row []Cell, isHeader bool) (firstLine []Cell, continuation string) {
	const minColumnWidth, belowRowIndent = 30, 4
	last := len(row) - 1
	if !t.wrapsLastColumn || t.style.Width < minColumnWidth || last < 1 || last != len(t.columnWidths)-1 {
		return row, ""
	}
	indent := 0
	for _, width := range t.columnWidths[:last] {
		indent += width + columnPadding
	}
	cell := row[last]
	if indent+utf8.RuneCountInString(cell.Text) <= t.style.Width {
		return row, ""
	}
	var lines []string
	if columnWidth := t.style.Width - indent; columnWidth >= minColumnWidth {
		lines = WrapLine(cell.Text, columnWidth)
		row[last].Text = lines[0]
		lines = lines[1:]
	} else {
		row = row[:last]
		indent = belowRowIndent
		if !isHeader {
			lines = WrapLine(cell.Text, t.style.Width-indent)
		}
	}
	var text strings.Builder
	for _, line := range lines {
		text.WriteString(strings.Repeat(" ", indent) + t.style.Colorize(cell.Color, line) + "\n")
	}
	return row, text.String()
}
