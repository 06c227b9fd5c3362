package dev

import "syscall"

// newAgentProcAttr starts the agent in a new session, so that it survives Ctrl-C and can remove the pods. The parent-death
// signal stops it if berth is killed.
func newAgentProcAttr() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGTERM}
}
