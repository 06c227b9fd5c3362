// Package pause implements PID 1 of a PID namespace that the containers of a pod share. The process keeps the namespace alive
// and reaps its orphans.
//
// The containers can see the process, and with CAP_SYS_PTRACE they can control it. Before any of them joins, it therefore has
// an empty root directory, no network, no capability and no open file of the host.
package pause

// Subcommand is the argument, after the supervisor's own, that makes the agent's binary call Main.
const Subcommand = "pause"
