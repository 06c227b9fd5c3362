package output

import "testing"

func TestTable_WrapLastColumn(t *testing.T) {
	const name, message = "a-name-of-24-characters.", "the first part of a message, and the second part"
	for width, expected := range map[int]string{
		0:  "NAME                      MESSAGE\n" + name + "  " + message + "\n",
		60: "NAME                      MESSAGE\n" + name + "  the first part of a message, and\n                          the second part\n",
		32: "NAME\n" + name + "\n    the first part of a message,\n    and the second part\n",
	} {
		table := NewTable(Style{Width: width}, "NAME", "MESSAGE").WrapLastColumn()
		table.AddRow(NewCell(name), NewCell(message))
		if actual := table.Render(); actual != expected {
			t.Errorf("width %d: expected\n%s\ngot\n%s", width, expected, actual)
		}
	}
}
