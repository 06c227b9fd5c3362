package output

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/term"
)

// The ANSI sequences that Screen uses.
const (
	cursorUp    = "\x1b[A"
	eraseLine   = "\x1b[K"
	eraseBelow  = "\x1b[J"
	disableWrap = "\x1b[?7l"
	enableWrap  = "\x1b[?7h"
)

// Screen redraws text in place on a terminal that supports ANSI sequences. The terminal may be in raw mode.
type Screen struct {
	terminal       *os.File
	drawnLineCount int
}

// NewScreen returns a Screen that starts at the cursor's line.
func NewScreen(terminal *os.File) *Screen { return &Screen{terminal: terminal} }

// Draw replaces the text of the previous call with text, which must end with a newline. It truncates what does not fit.
func (s *Screen) Draw(text string) error {
	_, height, _ := term.GetSize(int(s.terminal.Fd())) // An unknown size disables truncation.
	// The cursor cannot move to a line that has scrolled off the screen, and the line count is exact only without wrapping.
	lines := slices.Collect(strings.Lines(text))
	if height > 2 && len(lines) >= height {
		lines = append(lines[:height-2], fmt.Sprintf("... and %d more lines\n", len(lines)-height+2))
	}
	moveToTop := "\r" + strings.Repeat(cursorUp, s.drawnLineCount)
	body := eraseLine + strings.Join(lines, "\r"+eraseLine) + "\r"
	_, err := s.terminal.WriteString(moveToTop + disableWrap + body + enableWrap + eraseBelow)
	s.drawnLineCount = len(lines)
	return err
}
