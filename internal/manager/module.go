package manager

import (
	"context"
	"fmt"
	"time"
)

// Module is one part of the agent. Every function is optional.
type Module struct {
	ID          string
	Description string
	// Enabled switches the module off if it points to false. Nil means enabled.
	Enabled *bool
	// Timeout, if positive, replaces the manager's timeout for each of this module's functions.
	Timeout time.Duration
	// BlockSetup and Setup get a context that is canceled when they return. Use Manager.Go for longer work.
	BlockSetup func(ctx context.Context, data any) error
	Setup      func(ctx context.Context, data any) error
	// Quit is called at most once, also after a failed setup, but not for a module whose setup never started.
	Quit func(ctx context.Context)
}

// NoSetup is the Setup of a module that has nothing to set up. With a nil Setup, the module is reported as skipped.
func NoSetup(context.Context, any) error { return nil }

// Display describes the module in one line.
func (m *Module) Display() string {
	line := fmt.Sprintf("%-9s %s", m.ID, m.Description)
	if !m.isEnabled() {
		line += " (off)"
	}
	return line
}

func (m *Module) isEnabled() bool { return m.Enabled == nil || *m.Enabled }

// Stage is a group of modules that are set up together.
type Stage int

// The stages.
const (
	EarlyStage Stage = iota
	LateStage
)

// String returns "early" or "late".
func (s Stage) String() string {
	if s == EarlyStage {
		return "early"
	}
	return "late"
}
