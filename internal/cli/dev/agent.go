package dev

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"

	"berth/internal/api/control"
	"berth/internal/cli/cmdutil"
	"berth/internal/metadata"
	"berth/internal/pod"
)

const (
	// supervisorTimeout limits the wait for an idle supervisor to start, and the wait for it to exit.
	supervisorTimeout = 10 * time.Second
	// exitLogLines is the number of agent log lines in the error for an agent that exited.
	exitLogLines = 20
)

var errAllPodsRemoved = errors.New("all pods are removed")

// agentProcess is the core_plugin child process of berth dev.
type agentProcess struct {
	opts         options
	metadataHost string
	client       control.Client
	process      *os.Process
	// processCtx is canceled when the process exits. Its cause describes the exit.
	processCtx context.Context
	// hasResponded is true after the first status report. Before that, no pod can exist.
	hasResponded bool
}

func startAgent(opts options, metadataHost string) (*agentProcess, error) {
	agent := &agentProcess{opts: opts, metadataHost: metadataHost, client: control.NewClient(opts.stateDir)}
	return agent, agent.startProcess()
}

func (a *agentProcess) startProcess() error {
	binaryPath, err := cmdutil.FindAgentBinary()
	if err != nil {
		return err
	}
	logFile, err := os.OpenFile(filepath.Join(a.opts.stateDir, "dev-agent.log"), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer logFile.Close()
	// The machine's config file is not read, because it could enable production hooks and pods from Consul.
	cmd := exec.Command(binaryPath, "run", "--state-dir="+a.opts.stateDir, "--config="+cmp.Or(a.opts.configPath, os.DevNull))
	cmd.Env = append(os.Environ(), metadata.HostEnv+"="+a.metadataHost, metadata.DevEnv+"=1", metadata.DevSecretsEnv+"="+a.opts.secretsPath,
		metadata.DevSecretVersionsEnv+"="+a.opts.secretVersionsDir)
	cmd.SysProcAttr = newAgentProcAttr()
	cmd.Stderr = logFile
	if a.opts.verbose {
		cmd.Stderr = os.Stderr
	}

	processCtx, cancel := context.WithCancelCause(context.Background())
	startErr := make(chan error)
	go func() {
		runtime.LockOSThread() // Linux sends the parent-death signal when the forking thread exits.
		err := cmd.Start()
		startErr <- err
		if err == nil {
			_ = cmd.Wait() // ProcessState has the exit status.
			err = newAgentExitError(cmd.ProcessState, logFile.Name())
		}
		cancel(err)
	}()
	err = <-startErr
	a.process = cmd.Process
	a.processCtx = processCtx
	return err
}

// newAgentExitError returns an error with the exit status and, if logPath is readable, its last exitLogLines lines.
func newAgentExitError(state *os.ProcessState, logPath string) error {
	log, _ := os.ReadFile(logPath)
	lines := strings.Split(strings.TrimSpace(string(log)), "\n")
	logTail := strings.Join(lines[max(0, len(lines)-exitLogLines):], "\n")
	return errors.New(strings.TrimSpace(fmt.Sprintf("the agent exited (%v)\n%s", state, logTail)))
}

// watchStatus calls onReport for each status report until onReport returns an error, ctx is done or the agent exits.
func (a *agentProcess) watchStatus(ctx context.Context, onReport func(pod.Report) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(a.processCtx, cancel)()
	err := control.RetryWhileUnavailable(ctx, func() error {
		return a.client.Watch(ctx, func(report pod.Report) error {
			a.hasResponded = true
			return onReport(report)
		})
	})
	return cmp.Or(context.Cause(a.processCtx), err)
}

// removePodsAndStop waits until the agent has removed all pods, and then stops it. The pods' keys must already be deleted.
func (a *agentProcess) removePodsAndStop(ctx context.Context, console *console) error {
	if a.processCtx.Err() != nil {
		if !a.hasResponded {
			return nil
		}
		// Pods survive an agent crash, so a new agent must remove them.
		if err := a.startProcess(); err != nil {
			return err
		}
	}
	defer a.stopProcess(ctx)
	var stopRequests sync.WaitGroup
	defer stopRequests.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	stopRequested := map[pod.Name]bool{}
	err := a.watchStatus(ctx, func(report pod.Report) error {
		if len(stopRequested) == 0 && len(report.Pods) > 0 {
			console.printNotice("removing the pods")
		}
		console.printStatusChanges(report)
		for _, status := range report.Pods {
			if !stopRequested[status.Name] {
				stopRequested[status.Name] = true
				// Stop only skips the deletion grace period. If it fails, the pod is still removed.
				stopRequests.Go(func() { _ = a.client.Stop(ctx, status.Name) })
			}
		}
		if len(report.Pods) == 0 {
			return errAllPodsRemoved
		}
		return nil
	})
	if errors.Is(err, errAllPodsRemoved) || !a.hasResponded {
		return nil
	}
	return cmp.Or(context.Cause(ctx), err)
}

// stopProcess terminates the agent and waits for it to exit.
func (a *agentProcess) stopProcess(ctx context.Context) {
	// An idle supervisor exits when its agent disconnects. One that has never had a connection would keep waiting for it.
	ctx, cancel := context.WithTimeout(ctx, supervisorTimeout)
	defer cancel()
	_ = a.client.WaitForSupervisor(ctx) // The agent must be stopped in any case.
	if a.process.Signal(syscall.SIGTERM) != nil {
		_ = a.process.Kill() // Windows does not support SIGTERM. The agent's state is safe against a kill.
	}
	<-a.processCtx.Done()
}
