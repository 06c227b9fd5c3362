// Package fakeguestagent runs a built core_plugin as Google's guest agent does, with the same flags, RPCs and SIGKILL.
package fakeguestagent

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"berth/internal/api/pluginpb"
	"berth/internal/pod"
	"berth/test/testutil"
)

// timeout bounds every RPC and wait. The guest agent's real timeouts are much shorter; the tests of package plugin verify
// those with a simulated clock.
const timeout = time.Minute

// Options configures Launch. Only Binary is required.
type Options struct {
	Binary string
	// Args precede the guest agent's flags, like the arguments in a plugin manifest. Env is appended to the environment.
	Args, Env []string
	// Protocol and Address default to a Unix socket in a temporary directory.
	Protocol, Address string
}

// Plugin is a running plugin. It is killed when the test ends.
type Plugin struct {
	Options
	// ErrorLog is the file given as --errorlogfile.
	ErrorLog string
	Process  *os.Process

	t      testing.TB
	exited chan struct{}
	client pluginpb.GuestAgentPluginClient
}

// Launch starts the plugin process and waits until it listens. It does not call Start. The plugin's output, which the real
// guest agent discards, is logged if the test fails.
func Launch(t testing.TB, opts Options) *Plugin {
	t.Helper()
	dir, err := os.MkdirTemp("", "guestagent") // t.TempDir can be too long for a socket's path
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { testutil.RequireNoError(t, os.RemoveAll(dir)) })
	if opts.Protocol == "" {
		opts.Protocol = "unix"
		opts.Address = filepath.Join(dir, "Berth_1.sock")
	}
	p := &Plugin{Options: opts, ErrorLog: filepath.Join(dir, "error.log"), t: t, exited: make(chan struct{})}

	output, err := os.Create(filepath.Join(dir, "output"))
	testutil.RequireNoError(t, err)
	defer output.Close()
	flags := []string{"--protocol=" + p.Protocol, "--address=" + p.Address, "--errorlogfile=" + p.ErrorLog}
	cmd := exec.Command(p.Binary, slices.Concat(p.Args, flags)...)
	cmd.Env = append(os.Environ(), p.Env...)
	cmd.Stdout = output
	cmd.Stderr = output
	testutil.RequireNoError(t, cmd.Start())
	p.Process = cmd.Process
	go func() {
		defer close(p.exited)
		_ = cmd.Wait() // the process is usually killed
	}()
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			text, _ := os.ReadFile(output.Name()) // best effort, for a test that has already failed
			t.Logf("core_plugin's output:\n%s", text)
		}
	})

	dial := func(ctx context.Context, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, p.Protocol, p.Address)
	}
	testutil.WaitUntil(t, timeout, func() error {
		conn, err := dial(t.Context(), "")
		if err != nil {
			return err
		}
		return conn.Close()
	})
	conn, err := grpc.NewClient("passthrough:///plugin",
		grpc.WithContextDialer(dial), grpc.WithTransportCredentials(insecure.NewCredentials()))
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { testutil.RequireNoError(t, conn.Close()) })
	p.client = pluginpb.NewGuestAgentPluginClient(conn)
	return p
}

// Start calls the Start RPC.
func (p *Plugin) Start() {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	config := &pluginpb.StartRequest_Config{StateDirectoryPath: filepath.Join(filepath.Dir(p.ErrorLog), "state")}
	_, err := p.client.Start(ctx, &pluginpb.StartRequest{Config: config})
	testutil.RequireNoError(p.t, err)
}

// Status is a reply to GetStatus, with its results decoded.
type Status struct {
	Code    int32
	Modules map[string]pod.ModuleStatus
	Pods    map[pod.Name]pod.Status
}

// GetStatus calls the GetStatus RPC. An empty data is omitted from the request.
func (p *Plugin) GetStatus(data string) Status {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	req := &pluginpb.GetStatusRequest{}
	if data != "" {
		req.Data = &data
	}
	reply, err := p.client.GetStatus(ctx, req)
	testutil.RequireNoError(p.t, err)
	status := Status{reply.GetCode(), map[string]pod.ModuleStatus{}, map[pod.Name]pod.Status{}}
	for _, result := range reply.GetResults() {
		var object struct {
			pod.ModuleStatus
			pod.Status
		}
		testutil.RequireNoError(p.t, json.Unmarshal([]byte(result), &object))
		if object.ID != "" {
			status.Modules[object.ID] = object.ModuleStatus
		} else {
			status.Pods[object.Name] = object.Status
		}
	}
	return status
}

// WaitForEarlyStage waits until the plugin reports that its early stage is complete.
func (p *Plugin) WaitForEarlyStage() {
	p.t.Helper()
	testutil.WaitUntil(p.t, timeout, func() error {
		if status := p.GetStatus("early-initialization"); status.Code != 0 {
			return fmt.Errorf("early stage is not complete: %+v", status)
		}
		return nil
	})
}

// Stop calls the Stop RPC and then kills the plugin. The guest agent sets cleanup for both an upgrade and a removal.
func (p *Plugin) Stop(cleanup bool) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	_, err := p.client.Stop(ctx, &pluginpb.StopRequest{Cleanup: cleanup})
	testutil.RequireNoError(p.t, err)
	p.Kill()
}

// Kill sends SIGKILL without the Stop RPC, as the guest agent does when it is terminated, and waits for the process to
// exit.
func (p *Plugin) Kill() {
	_ = p.Process.Kill() // the process may have exited
	<-p.exited
}

// Exited returns a channel that is closed when the process has exited.
func (p *Plugin) Exited() <-chan struct{} { return p.exited }
