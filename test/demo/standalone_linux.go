package main

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// standaloneTB implements the methods of testing.TB that the testutil packages call, so that they work outside a test.
type standaloneTB struct {
	testing.TB
	failed   bool
	cleanups []func()
}

// runWithTB runs script and then its cleanup functions, each on its own goroutine because Fatalf calls runtime.Goexit.
// It returns false if any of them reported a failure.
func runWithTB(script func(*standaloneTB)) bool {
	tb := new(standaloneTB)
	runOnGoroutine := func(f func()) {
		done := make(chan struct{})
		go func() {
			defer close(done)
			f()
		}()
		<-done
	}
	runOnGoroutine(func() { script(tb) })
	for _, cleanup := range slices.Backward(tb.cleanups) {
		runOnGoroutine(cleanup)
	}
	return !tb.failed
}

func (tb *standaloneTB) Helper()           {}
func (tb *standaloneTB) Failed() bool      { return tb.failed }
func (tb *standaloneTB) Cleanup(f func())  { tb.cleanups = append(tb.cleanups, f) }
func (tb *standaloneTB) Log(args ...any)   { fmt.Fprintln(os.Stderr, args...) }
func (tb *standaloneTB) Fatal(args ...any) { tb.Fatalf("%s", fmt.Sprint(args...)) }

func (tb *standaloneTB) Errorf(format string, args ...any) {
	tb.failed = true
	tb.Log("\nFAILED:", fmt.Sprintf(format, args...))
}

func (tb *standaloneTB) Fatalf(format string, args ...any) {
	tb.Errorf(format, args...)
	runtime.Goexit()
}

func (tb *standaloneTB) Setenv(key, value string) {
	if err := os.Setenv(key, value); err != nil {
		tb.Fatal(err)
	}
}

func (tb *standaloneTB) TempDir() string {
	parent, err := os.MkdirTemp("", "berth-demo-")
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { os.RemoveAll(parent) })
	dir := parent + "/vm"
	if err := os.Mkdir(dir, 0o700); err != nil {
		tb.Fatal(err)
	}
	return dir
}

func printHeading(text string) {
	if info, err := os.Stdout.Stat(); err == nil && info.Mode()&os.ModeCharDevice != 0 && os.Getenv("NO_COLOR") == "" {
		text = "\x1b[1m" + text + "\x1b[0m"
	}
	fmt.Printf("\n%s\n\n", text)
}

// printParagraph prints formatted text with every line indented.
func printParagraph(format string, args ...any) {
	for line := range strings.Lines(fmt.Sprintf(format, args...) + "\n") {
		fmt.Println(strings.TrimRight("    "+line, " \n"))
	}
}
