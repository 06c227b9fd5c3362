package output

import (
	"io"
	"os"

	"golang.org/x/term"
)

// Color is the parameter of an ANSI SGR sequence.
type Color string

// The colors and text attributes.
const (
	NoColor Color = ""
	Bold    Color = "1"
	Faint   Color = "2"
	Red     Color = "31"
	Green   Color = "32"
	Yellow  Color = "33"
	Cyan    Color = "36"
)

// Style describes the capabilities of an output. The zero value describes a file or a pipe.
type Style struct {
	IsTerminal bool
	// SupportsANSI reports whether the terminal interprets escape sequences, such as cursor movement.
	SupportsANSI bool
	UseColor     bool
	// MaxWidth is the number of columns at which table rows are truncated. Zero means no limit.
	MaxWidth int
	// Width is the number of columns of a terminal, or 0 if that is unknown.
	Width int
}

// DetectStyle returns the Style of writer. It honors TERM=dumb and NO_COLOR.
func DetectStyle(writer io.Writer) Style {
	file, ok := writer.(*os.File)
	if !ok || !term.IsTerminal(int(file.Fd())) {
		return Style{}
	}
	supportsANSI := os.Getenv("TERM") != "dumb" && enableANSI(file)
	return Style{IsTerminal: true, SupportsANSI: supportsANSI, UseColor: supportsANSI && os.Getenv("NO_COLOR") == "", Width: DetectWidth(file)}
}

// Colorize wraps text in the escape sequences for color, if s.UseColor is true.
func (s Style) Colorize(color Color, text string) string {
	if !s.UseColor || color == NoColor || text == "" {
		return text
	}
	return "\x1b[" + string(color) + "m" + text + "\x1b[0m"
}
