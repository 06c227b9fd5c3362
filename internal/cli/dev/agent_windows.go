package dev

import "syscall"

// newAgentProcAttr starts the agent in a new process group, so that it survives Ctrl-C and can remove the pods.
func newAgentProcAttr() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
}
