package output

import (
	"io"
	"os"

	"golang.org/x/term"
)

// DetectWidth returns the number of columns of writer, or 0 if it is not a terminal.
func DetectWidth(writer io.Writer) int {
	file, ok := writer.(*os.File)
	if !ok {
		return 0
	}
	width, _, _ := term.GetSize(int(file.Fd()))
	return max(width, 0)
}

// ShortenMiddle replaces the middle of text with an ellipsis if text has more than width runes. width must be positive.
func ShortenMiddle(text string, width int) string {
	runes := []rune(text)
	if len(runes) <= width {
		return text
	}
	headLength := (width - 1) / 2
	tailLength := width - 1 - headLength
	return string(runes[:headLength]) + "…" + string(runes[len(runes)-tailLength:])
}
