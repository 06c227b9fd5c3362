package cgroup

import "github.com/opencontainers/cgroups"

// Thaw resumes the processes of a frozen group. On v1, a frozen process does not even exit on SIGKILL.
func (g *Group) Thaw() error { return g.manager.Freeze(cgroups.Thawed) }
