// Package cgroup provides the cgroup operations that Berth needs, with one API for v1, v2 and the hybrid layout.
package cgroup

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/opencontainers/cgroups"
	v1 "github.com/opencontainers/cgroups/fs"
	v2 "github.com/opencontainers/cgroups/fs2"
	"golang.org/x/sys/unix"

	"berth/internal/platform/retry"
)

const (
	killTimeout         = 10 * time.Second
	initialKillInterval = 200 * time.Microsecond
	maxKillInterval     = 100 * time.Millisecond
)

// setMu serializes cgroups.Manager.Set, which on cgroup v1 initializes state that all managers share.
var setMu sync.Mutex

// Group is a handle for a cgroup, which may not exist.
type Group struct {
	path    string
	manager cgroups.Manager
}

// Load returns the group at path, an absolute path within each hierarchy. It does not create it.
func Load(path string) (*Group, error) {
	manager, err := newManager(path)
	if err != nil {
		return nil, fmt.Errorf("load cgroup %s: %w", path, err)
	}
	return &Group{path: path, manager: manager}, nil
}

func newManager(path string) (cgroups.Manager, error) {
	config := &cgroups.Cgroup{Path: path, Resources: &cgroups.Resources{SkipDevices: true}}
	if IsUnified() {
		return v2.NewManager(config, "")
	}
	mountPoints, err := getV1MountPoints()
	if err != nil {
		return nil, err
	}
	dirs := make(map[string]string, len(mountPoints))
	for controller, mountPoint := range mountPoints {
		dirs[controller] = filepath.Join(mountPoint, path)
	}
	return v1.NewManager(config, dirs)
}

// getV1MountPoints maps each v1 controller to its mount point. The result is cached, because the lookup is slow.
var getV1MountPoints = sync.OnceValues(func() (map[string]string, error) {
	root, err := v1.NewManager(&cgroups.Cgroup{Path: "/", Resources: &cgroups.Resources{SkipDevices: true}}, nil)
	if err != nil {
		return nil, err
	}
	return root.GetPaths(), nil
})

// IsUnified reports whether the host has only cgroup v2.
func IsUnified() bool { return cgroups.IsCgroup2UnifiedMode() }

// IsHybrid reports whether the host has a v2 hierarchy in addition to the v1 hierarchies.
func IsHybrid() bool { return cgroups.IsCgroup2HybridMode() }

// Limits holds the resource settings of a cgroup, in the units of cgroup v1. Zero means unset.
type Limits struct {
	CPUShares uint64
	// CPUPeriod and CPUQuota are in microseconds.
	CPUPeriod uint64
	CPUQuota  int64
	// Memory and MemoryReservation are the hard and soft limits, in bytes.
	Memory            int64
	MemoryReservation int64
	// PIDs limits the number of processes and threads.
	PIDs int64
}

// HasSwapAccounting reports whether the kernel can limit the swap use of a cgroup.
func HasSwapAccounting() bool {
	if IsUnified() {
		ownPaths, _ := cgroups.ParseCgroupFile("/proc/self/cgroup") // on error the root is checked, which has no such file
		return cgroups.PathExists(filepath.Join(v2.UnifiedMountpoint, ownPaths[""], "memory.swap.max"))
	}
	return cgroups.PathExists("/sys/fs/cgroup/memory/memory.memsw.limit_in_bytes")
}

// Create creates the group without any process, and applies limits.
func (g *Group) Create(limits Limits) error {
	if err := g.manager.Apply(-1); err != nil {
		return fmt.Errorf("create cgroup %s: %w", g.path, err)
	}
	if limits == (Limits{}) {
		return nil
	}
	resources := &cgroups.Resources{
		SkipDevices:       true,
		Memory:            limits.Memory,
		MemoryReservation: limits.MemoryReservation,
		CpuShares:         limits.CPUShares,
		CpuWeight:         cgroups.ConvertCPUSharesToCgroupV2Value(limits.CPUShares),
		CpuQuota:          limits.CPUQuota,
		CpuPeriod:         limits.CPUPeriod,
	}
	if limits.PIDs > 0 {
		resources.PidsLimit = &limits.PIDs
	}
	if limits.Memory > 0 && HasSwapAccounting() {
		resources.MemorySwap = limits.Memory
	}
	setMu.Lock()
	defer setMu.Unlock()
	if err := g.manager.Set(resources); err != nil {
		return fmt.Errorf("set limits of cgroup %s: %w", g.path, err)
	}
	return nil
}

// CreateAndJoin creates the group and moves this process into it.
func (g *Group) CreateAndJoin() error { return g.CreateAndAdd(os.Getpid()) }

// CreateAndAdd creates the group and moves the process pid into it.
func (g *Group) CreateAndAdd(pid int) error {
	if err := g.manager.Apply(pid); err != nil {
		return fmt.Errorf("move process %d to cgroup %s: %w", pid, g.path, err)
	}
	return nil
}

// Exists reports whether the group exists in any hierarchy.
func (g *Group) Exists() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(g.manager.GetPaths())), cgroups.PathExists)
}

// JoinExisting moves this process into an existing group, in each hierarchy that permits it.
func (g *Group) JoinExisting() {
	for _, dir := range g.manager.GetPaths() {
		_ = cgroups.WriteCgroupProc(dir, os.Getpid()) // the root of a v2 cgroup namespace may reject processes
	}
}

// Fork calls fork, which must start a child with attr, so that the child is in the group from its first instruction. On v1
// this moves the calling thread into the group, so the caller must be on a dedicated thread.
func (g *Group) Fork(attr *syscall.SysProcAttr, fork func() error) error {
	for controller, dir := range g.manager.GetPaths() {
		if controller == "devices" {
			continue // Create skips this controller, because a host process may use all devices
		}
		if controller != "" {
			if err := cgroups.WriteFile(dir, "tasks", "0"); err != nil {
				return err
			}
			continue
		}
		unifiedDir, err := os.Open(dir)
		if err != nil {
			return err
		}
		defer unifiedDir.Close()
		attr.UseCgroupFD = true
		attr.CgroupFD = int(unifiedDir.Fd())
	}
	return fork()
}

// ListPIDs returns the processes in the group and its descendants. It omits this process, which is listed for as long as
// the thread that called Fork exists.
func (g *Group) ListPIDs() []int {
	// On v1, manager.GetAllPids reads the devices hierarchy, which Create skips.
	dir := cmp.Or(g.manager.Path("pids"), g.manager.Path("freezer"), g.manager.Path("memory"))
	pids, _ := cgroups.GetAllPids(dir) // an unreadable group has been removed
	return slices.DeleteFunc(pids, func(pid int) bool { return pid == os.Getpid() || pid <= 0 })
}

// Kill sends SIGKILL to every process in the group, and waits up to killTimeout for the group to be empty.
func (g *Group) Kill() error {
	deadline := time.Now().Add(killTimeout)
	backoff := retry.NewBackoff(initialKillInterval, maxKillInterval)
	for pids := g.ListPIDs(); len(pids) > 0; pids = g.ListPIDs() {
		if time.Now().After(deadline) {
			return fmt.Errorf("kill cgroup %s: process %d did not exit within %v", g.path, pids[0], killTimeout)
		}
		if !IsUnified() || cgroups.WriteFile(g.manager.Path(""), "cgroup.kill", "1") != nil {
			for _, pid := range pids {
				_ = unix.Kill(pid, unix.SIGKILL) // the next iteration checks the result
			}
		}
		time.Sleep(backoff.Next())
	}
	return nil
}

// Destroy kills the group's processes and removes it.
func (g *Group) Destroy() error {
	if err := g.Kill(); err != nil {
		return err
	}
	return cgroups.RemovePaths(maps.Clone(g.manager.GetPaths()))
}

// RemoveIfEmpty removes the group from each hierarchy in which it has no process and no child.
func (g *Group) RemoveIfEmpty() {
	for _, dir := range g.manager.GetPaths() {
		_ = unix.Rmdir(dir) // fails with EBUSY if the group is in use
	}
}

// ListChildren returns the sorted names of the group's direct children in all hierarchies.
func (g *Group) ListChildren() ([]string, error) {
	names := map[string]bool{}
	for _, dir := range g.manager.GetPaths() {
		entries, err := os.ReadDir(dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, entry := range entries {
			if entry.IsDir() {
				names[entry.Name()] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(names)), nil
}

// CountOOMKills returns the number of processes in the group that the OOM killer has killed.
func (g *Group) CountOOMKills() int64 {
	killCount, _ := g.manager.OOMKillCount() // fails without a memory controller
	return int64(killCount)
}

// MemoryUsage returns the group's anonymous and shared memory in bytes, or 0 if it is unknown. It excludes the page cache,
// which the kernel can reclaim.
func (g *Group) MemoryUsage() int64 {
	stat, _ := cgroups.ReadFile(g.manager.Path("memory"), "memory.stat")
	var totalBytes int64
	for line := range strings.Lines(stat) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		if key == "anon" || key == "rss" || key == "shmem" {
			byteCount, _ := strconv.ParseInt(value, 10, 64)
			totalBytes += byteCount
		}
	}
	return totalBytes
}
