//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"
)

// parallelRangesConfig makes containerd download each layer as ranges of 8 MiB over up to 8 connections.
const parallelRangesConfig = `[plugins."io.containerd.transfer.v1.local"]
max_concurrent_downloads = 8
concurrent_layer_fetch_buffer = 8388608
`

// containerdEngine controls containerd through ctr. Without a CNI plugin and a client that restarts containers at once, it runs only
// workloads on the host network that do not exit.
type containerdEngine struct {
	dir, runtime   string
	daemon         *exec.Cmd
	pulledImages   []string
	containerNames []string
}

func startContainerd(f *fixture, dir, extraConfig string) (*containerdEngine, error) {
	c := &containerdEngine{dir: dir, runtime: f.runtime}
	config := fmt.Sprintf("version = 3\nroot = %q\nstate = %q\n[grpc]\naddress = %q\n%s",
		dir+"/data", "/run/containerd-"+filepath.Base(dir), c.getSocketPath(), extraConfig)
	if err := os.WriteFile(dir+"/config.toml", []byte(config), 0o600); err != nil {
		return nil, err
	}
	var err error
	c.daemon, err = startDaemon(dir, c.getSocketPath(), func() error { return c.runClient("version") },
		"containerd", "--config", dir+"/config.toml", "--log-level", "error")
	return c, err
}

func (c *containerdEngine) getSocketPath() string { return c.dir + "/containerd.sock" }
func (c *containerdEngine) dataDir() string       { return c.dir }
func (c *containerdEngine) executableNames() []string {
	return []string{"containerd", "containerd-shim-runc-v2"}
}

func (c *containerdEngine) runClient(args ...string) error {
	_, err := runProgram("ctr", append([]string{"--address", c.getSocketPath()}, args...)...)
	return err
}

// buildContainerArgs returns the arguments of `run` and `containers create` for w.
func (c *containerdEngine) buildContainerArgs(w workload) []string {
	return append([]string{"--net-host", "--seccomp", "--runc-binary", c.runtime, w.image, w.containerName()}, w.command...)
}

func (c *containerdEngine) getLogFlag(w workload) string {
	return "--log-uri=file://" + filepath.Join(c.dir, w.containerName()+".log")
}

func (c *containerdEngine) startWorkloads(workloads ...workload) error {
	var group errgroup.Group
	for _, w := range workloads {
		if !slices.Contains(c.pulledImages, w.image) {
			if err := c.runClient("images", "pull", "--plain-http", w.image); err != nil {
				return errors.Join(err, group.Wait())
			}
			c.pulledImages = append(c.pulledImages, w.image)
		}
		c.containerNames = append(c.containerNames, w.containerName())
		group.Go(func() error {
			return c.runClient(append([]string{"run", "--detach", c.getLogFlag(w)}, c.buildContainerArgs(w)...)...)
		})
	}
	return group.Wait()
}

// replaceWorkload replaces the newest container. Like peerEngine, it creates the new container first.
func (c *containerdEngine) replaceWorkload(next workload) error {
	old := c.containerNames[len(c.containerNames)-1]
	c.containerNames = append(c.containerNames, next.containerName())
	for _, args := range [][]string{
		append([]string{"containers", "create"}, c.buildContainerArgs(next)...),
		{"tasks", "kill", old},
		{"tasks", "start", "--detach", c.getLogFlag(next), next.containerName()},
	} {
		if err := c.runClient(args...); err != nil {
			return err
		}
	}
	return nil
}

func (c *containerdEngine) removeWorkloads() error {
	names := c.containerNames
	if len(names) == 0 {
		return nil
	}
	c.containerNames = nil
	return errors.Join(
		c.runClient(append([]string{"tasks", "delete", "--force"}, names...)...),
		c.runClient(append([]string{"containers", "delete"}, names...)...),
	)
}

func (c *containerdEngine) Close() error {
	return errors.Join(c.removeWorkloads(), stopDaemon(c.daemon))
}
