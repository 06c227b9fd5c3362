package vm

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"berth/internal/pod"
	"berth/internal/state/layout"
	"berth/test/testutil"
	"berth/test/testutil/fakemetadata"
	"berth/test/testutil/registry"
)

// Timeout bounds every wait. It is long to tolerate a loaded machine, and is not a performance requirement.
const Timeout = 90 * time.Second

// VM is an agent with its metadata server, registry and directories. Methods that return no error stop the test on
// failure.
type VM struct {
	T        testing.TB
	Metadata *fakemetadata.Server
	// Dir is a directory for the test's files. Config, StateDir, Binary and Env take effect at the next StartAgent.
	Dir      string
	Config   string
	StateDir string
	Binary   string
	Env      []string
	// CLIBinary is the path of the berth program that Command runs. It must be from the same build as the running agent.
	CLIBinary string

	agent        *exec.Cmd
	exited       chan struct{}
	registry     *registry.Registry
	defaultImage string
	// previousSupervisorLogs is the supervisor's log from earlier boots, which PowerOff deletes from the run directory.
	previousSupervisorLogs string
}

// New returns a VM with guest attributes enabled. The agent is not started.
func New(t testing.TB) *VM {
	t.Helper()
	server, err := fakemetadata.Start("127.0.0.1:0")
	v := &VM{T: t, Metadata: server, Dir: t.TempDir(), Binary: BinaryPath("core_plugin"), CLIBinary: BinaryPath("berth")}
	v.RequireNoError(err)
	// Artifacts run from the state directory as other users.
	v.RequireNoError(errors.Join(os.Chmod(v.Dir, 0o755), os.Chmod(filepath.Dir(v.Dir), 0o755)))
	v.StateDir = filepath.Join(v.Dir, "state")
	v.RequireNoError(server.SetInstanceAttribute("enable-guest-attributes", "TRUE"))
	t.Cleanup(func() {
		logs := v.AgentLog() + v.SupervisorLog()
		if os.Getenv("BERTH_VM_LOGS") != "" {
			t.Log(logs)
		}
		if t.Failed() || strings.Contains(logs, "DATA RACE") || strings.Contains(logs, "panic") {
			t.Errorf("agent and supervisor logs:\n%s", logs[max(0, len(logs)-16000):])
		}
		v.PowerOff()
		_ = server.Close()
	})
	return v
}

// RequireNoError stops the test if err is not nil.
func (v *VM) RequireNoError(err error) {
	v.T.Helper()
	testutil.RequireNoError(v.T, err)
}

// Layout returns the agent's paths.
func (v *VM) Layout() layout.Layout {
	paths, err := layout.New(v.StateDir)
	v.RequireNoError(err)
	return paths
}

// PrepareArgs writes the config file, and returns the core_plugin flags for this VM.
func (v *VM) PrepareArgs() []string {
	config := filepath.Join(v.Dir, "berth.cfg")
	v.RequireNoError(os.WriteFile(config, []byte(v.Config), 0o600))
	return []string{"--config=" + config, "--state-dir=" + v.StateDir}
}

// Environ returns the environment variables that are added for the agent and the CLI.
func (v *VM) Environ() []string {
	return append([]string{"GCE_METADATA_HOST=" + v.Metadata.Addr(), "HOME=" + v.Dir}, v.Env...)
}

// SpawnAgent starts `core_plugin run`, and returns without waiting for it to respond.
func (v *VM) SpawnAgent() {
	v.T.Helper()
	log, err := os.OpenFile(filepath.Join(v.Dir, "agent.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	v.RequireNoError(err)
	defer log.Close()
	agent := exec.Command(v.Binary, append([]string{"run"}, v.PrepareArgs()...)...)
	agent.Env = append(os.Environ(), v.Environ()...)
	agent.Stdout = log
	agent.Stderr = log
	// A service has its own session. In the process group of `go test`, an agent that a test has stopped with SIGSTOP would be
	// killed by the SIGHUP that the kernel sends when that group becomes orphaned, for example when the calling shell exits.
	agent.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	v.RequireNoError(agent.Start())
	exited := make(chan struct{})
	v.agent = agent
	v.exited = exited
	go func() {
		_ = agent.Wait() // the cause of a failure is in agent.log
		close(exited)
	}()
}

// StartAgent starts the agent and waits until it responds to a status request.
func (v *VM) StartAgent() {
	v.T.Helper()
	v.SpawnAgent()
	v.WaitUntil(func() error {
		select {
		case <-v.exited:
			v.T.Fatal("agent exited during startup")
		default:
		}
		_, err := v.GetReport()
		return err
	})
}

// AgentPID returns the PID of the running agent.
func (v *VM) AgentPID() int { return v.agent.Process.Pid }

// StopAgent sends signal to the agent, if one is running, and waits for it to exit.
func (v *VM) StopAgent(signal syscall.Signal) {
	if v.agent != nil {
		_ = v.agent.Process.Signal(signal) // the process may have exited
		<-v.exited
		v.agent = nil
	}
}

// KillAgent sends SIGKILL to the agent and waits for it to exit.
func (v *VM) KillAgent() { v.StopAgent(syscall.SIGKILL) }

// AgentLog returns the output of every agent process of this VM.
func (v *VM) AgentLog() string {
	text, _ := os.ReadFile(filepath.Join(v.Dir, "agent.log")) // missing before the first start
	return string(text)
}

// SupervisorLog returns the output of every supervisor process of this VM.
func (v *VM) SupervisorLog() string {
	text, _ := os.ReadFile(filepath.Join(v.Layout().SupervisorDir(), "log")) // missing before the first start
	return v.previousSupervisorLogs + string(text)
}

// SetManifest writes manifest to the pod's instance metadata key, and returns its hash.
func (v *VM) SetManifest(name pod.Name, manifest string) pod.Hash {
	v.T.Helper()
	v.RequireNoError(v.Metadata.SetInstanceAttribute(getMetadataKey(name), manifest))
	return pod.ComputeHash(manifest)
}

// DeleteManifest deletes the pod's instance metadata key.
func (v *VM) DeleteManifest(name pod.Name) { v.Metadata.DeleteInstanceAttribute(getMetadataKey(name)) }

func getMetadataKey(name pod.Name) string {
	if name == pod.KonletPodName {
		return pod.KeyContainerDeclaration
	}
	return pod.KeyPodPrefix + string(name)
}

// WaitUntil polls check until it returns nil, for at most Timeout.
func (v *VM) WaitUntil(check func() error) {
	v.T.Helper()
	testutil.WaitUntil(v.T, Timeout, check)
}

// WaitForCondition polls predicate until it returns true. description completes the message "waiting for ...".
func (v *VM) WaitForCondition(description string, predicate func() bool) {
	v.T.Helper()
	v.WaitUntil(func() error {
		if !predicate() {
			return errors.New("waiting for " + description)
		}
		return nil
	})
}
