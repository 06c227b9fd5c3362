package top

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync"

	"golang.org/x/term"

	"berth/internal/api/control"
	"berth/internal/api/usageapi"
	"berth/internal/cli/cmdutil"
	"berth/internal/cli/output"
	"berth/internal/pod"
)

// The bytes that a terminal in raw mode sends for Ctrl-C and Ctrl-D.
const (
	keyInterrupt = 3
	keyEndOfFile = 4
)

// measurement is the result of one interval.
type measurement struct {
	rates usageapi.Rates
	err   error
}

// liveView redraws the table after each interval and each key press.
type liveView struct {
	terminal *os.File
	renderer renderer
}

// showRates returns when the user quits or ctx is done. It waits for an agent that restarts, and for a pod that is recreated.
func (v *liveView) showRates(ctx context.Context, meter *rateMeter) error {
	keys, restoreTerminal := readKeys()
	defer restoreTerminal()
	var sampler sync.WaitGroup
	defer sampler.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	measurements := make(chan measurement)
	sampler.Go(func() { streamMeasurements(ctx, meter, measurements) })

	screen := output.NewScreen(v.terminal)
	var latest *measurement
	for {
		text, err := v.renderMeasurement(latest)
		if err == nil {
			err = screen.Draw(text)
		}
		if err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case next := <-measurements:
			latest = &next
		case key := <-keys:
			if shouldQuit := v.handleKey(key); shouldQuit {
				return nil
			}
		}
	}
}

func streamMeasurements(ctx context.Context, meter *rateMeter, measurements chan<- measurement) {
	for {
		rates, err := meter.measureRates(ctx)
		select {
		case measurements <- measurement{rates: rates, err: err}:
		case <-ctx.Done():
			return
		}
	}
}

// renderMeasurement returns the screen for latest, which is nil during the first interval, or an error that ends the view.
func (v *liveView) renderMeasurement(latest *measurement) (string, error) {
	v.renderer.style.Width = output.DetectWidth(v.terminal)
	switch {
	case latest == nil:
		return "Measuring...\n", nil
	case errors.Is(latest.err, control.ErrAgentUnavailable):
		return v.renderer.renderNote(cmdutil.WaitingForAgentMessage), nil
	case errors.Is(latest.err, pod.ErrNotFound):
		return v.renderer.renderNote(string(v.renderer.name) + " has been removed."), nil
	case latest.err != nil:
		return "", latest.err
	}
	var warnings strings.Builder
	for _, warning := range latest.rates.Warnings {
		warnings.WriteString(v.renderer.renderNote("warning: " + warning))
	}
	return warnings.String() + v.renderer.renderRates(latest.rates), nil
}

func (v *liveView) handleKey(key byte) (shouldQuit bool) {
	switch key {
	case 'c':
		v.renderer.order = orderCPU
	case 'm':
		v.renderer.order = orderMemory
	case 'n':
		v.renderer.order = orderName
	}
	return key == 'q' || key == keyInterrupt || key == keyEndOfFile
}

// readKeys puts standard input into raw mode and returns its bytes, or nil if it is not a terminal. A read of a terminal cannot
// be canceled, so the goroutine ends with the process.
func readKeys() (keys <-chan byte, restoreTerminal func()) {
	fd := int(os.Stdin.Fd())
	state, err := term.MakeRaw(fd)
	if err != nil {
		return nil, func() {}
	}
	pressedKeys := make(chan byte)
	go func() {
		var buffer [1]byte
		for {
			if _, err := os.Stdin.Read(buffer[:]); err != nil {
				return
			}
			pressedKeys <- buffer[0]
		}
	}()
	return pressedKeys, func() { _ = term.Restore(fd, state) } // It fails only if the terminal has been closed.
}
