package output

import (
	"os"

	"golang.org/x/sys/windows"
)

// enableANSI enables virtual terminal processing on console and reports whether that succeeded.
func enableANSI(console *os.File) bool {
	handle := windows.Handle(console.Fd())
	var mode uint32
	return windows.GetConsoleMode(handle, &mode) == nil &&
		windows.SetConsoleMode(handle, mode|windows.ENABLE_VIRTUAL_TERMINAL_PROCESSING) == nil
}
