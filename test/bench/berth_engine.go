//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"berth/internal/api/control"
	"berth/internal/api/supervisorapi"
	"berth/internal/metadata/emulator"
	"berth/internal/pod"
	"berth/test/testutil/vm"
)

// berthEngine runs the agent and deploys to it through the metadata emulator.
type berthEngine struct {
	dir        string
	metadata   *emulator.Server
	attributes map[string]string
	process    *exec.Cmd
}

func startBerth(f *fixture, dir string) (*berthEngine, error) {
	server, err := emulator.Start("127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	// Without a service account token the agent exports nothing to Cloud Logging, like Docker and Podman.
	machine := emulator.DefaultMachine()
	machine.Token = ""
	server.SetMachine(machine)
	a := &berthEngine{dir: dir, metadata: server, attributes: map[string]string{"enable-guest-attributes": "TRUE"}}
	// max_size is large enough to retain all output, as Docker and Podman do.
	config := fmt.Appendf(nil, "[runtime]\npath = %s\n[logs]\nmax_size = 1G\n", f.runtime)
	if err := errors.Join(os.WriteFile(a.getPath("berth.cfg"), config, 0o600), a.startWorkloads()); err != nil {
		return nil, err
	}
	_, err = a.startAgent()
	return a, err
}

func (a *berthEngine) getPath(name string) string { return filepath.Join(a.dir, name) }
func (a *berthEngine) dataDir() string            { return a.dir }
func (a *berthEngine) executableNames() []string  { return []string{"core_plugin"} }

// startAgent starts the agent process and returns the milliseconds from exec until it logs "started", after the early stage.
func (a *berthEngine) startAgent() (float64, error) {
	log, err := os.Create(a.getPath("agent.log"))
	if err != nil {
		return 0, err
	}
	defer log.Close()
	a.process = exec.Command(getBinaryPath("core_plugin"), "run", "--config="+a.getPath("berth.cfg"), "--state-dir="+a.getPath("state"))
	a.process.Env = append(os.Environ(), "GCE_METADATA_HOST="+a.metadata.Addr(), "HOME="+a.dir)
	a.process.Stderr = log
	startTime := time.Now()
	if err := a.process.Start(); err != nil {
		return 0, err
	}
	err = pollUntil(context.Background(), "the agent to start", func() bool { return strings.Contains(a.readLog(), "msg=started") })
	return millisSince(startTime), err
}

func (a *berthEngine) readLog() string {
	text, _ := os.ReadFile(a.getPath("agent.log")) // created by startAgent
	return string(text)
}

func (a *berthEngine) killAgent() {
	_ = a.process.Process.Kill() // the process may have exited
	_ = a.process.Wait()
}

// formatManifest returns a Pod manifest that is equivalent to the Docker and Podman command line for w.
func (w workload) formatManifest() string {
	source := fmt.Sprintf("image: %q\n    securityContext: {seccompProfile: {type: RuntimeDefault}}", w.image)
	if w.sha256 != "" {
		source = fmt.Sprintf("artifact: {url: %q, sha256: %q}", w.image, w.sha256)
	}
	var published string
	if w.ownNetwork {
		published = fmt.Sprintf("{containerPort: %d, hostPort: %[1]d}", w.port)
	}
	return fmt.Sprintf(`apiVersion: v1
kind: Pod
metadata:
  name: %s
  annotations: {berth/deletion-grace: 0s}
spec:
  hostNetwork: %t
  containers:
  - name: app
    %s
    command: %s
    ports: [%s]
`, w.name, !w.ownNetwork, source, vm.ToJSON(w.command), published)
}

func (a *berthEngine) startWorkloads(workloads ...workload) error {
	for _, w := range workloads {
		a.attributes[pod.KeyPodPrefix+w.name] = w.formatManifest()
	}
	return a.metadata.ReplaceInstanceAttributes(a.attributes)
}

func (a *berthEngine) replaceWorkload(next workload) error { return a.startWorkloads(next) }

func (a *berthEngine) removeWorkloads() error {
	for key := range a.attributes {
		if strings.HasPrefix(key, pod.KeyPodPrefix) || strings.HasPrefix(key, pod.KeyApplicationPrefix) {
			delete(a.attributes, key)
		}
	}
	if err := a.startWorkloads(); err != nil {
		return err
	}
	return a.waitForPods("all pods to be removed", func(pods []pod.Status) bool { return len(pods) == 0 })
}

// waitForImageSync waits until the agent has synced its first image to disk, which it defers until after the launch.
func (a *berthEngine) waitForImageSync() error {
	return pollUntil(context.Background(), "the image store to be synced", func() bool {
		_, err := os.Stat(a.getPath("state/images/index.json"))
		return err == nil
	})
}

func (a *berthEngine) waitForPods(description string, predicate func([]pod.Status) bool) error {
	return pollUntil(context.Background(), description, func() bool {
		time.Sleep(10 * time.Millisecond)
		report, err := control.NewClient(a.getPath("state")).GetReport(context.Background())
		return err == nil && predicate(report.Pods)
	})
}

// runCLI runs a subcommand of bin/berth against the agent and returns its standard output.
func (a *berthEngine) runCLI(subcommand string, args ...string) (string, error) {
	return runProgram(getBinaryPath("berth"), append([]string{subcommand, "--state-dir=" + a.getPath("state")}, args...)...)
}

func (a *berthEngine) Close() error {
	err := a.removeWorkloads()
	a.killAgent()
	for _, pid := range vm.FindProcesses(" " + supervisorapi.Subcommand + " --state-dir=" + a.getPath("state") + " ") {
		if process, err := os.FindProcess(pid); err == nil {
			_ = process.Kill() // the supervisor may have exited
		}
	}
	for line := range strings.Lines(a.readLog()) {
		if strings.Contains(line, "level=ERROR") {
			fmt.Fprint(os.Stderr, "berth: ", line)
		}
	}
	return errors.Join(err, a.metadata.Close())
}
