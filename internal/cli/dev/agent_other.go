//go:build !linux && !windows

package dev

import "syscall"

// newAgentProcAttr starts the agent in a new session, so that it survives Ctrl-C and can remove the pods.
func newAgentProcAttr() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }
