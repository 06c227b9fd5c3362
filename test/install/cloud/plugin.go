//go:build install && linux

package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"berth/internal/api/pluginpb"
)

const (
	errorLogPath = "/var/log/berth-plugin.log"
	// timeoutScale multiplies the guest agent's timeouts, because CPU emulation is about 20 times slower than a real VM.
	timeoutScale  = 20
	socketTimeout = 14 * time.Second
	statusTimeout = 2 * time.Second
)

// plugin is a plugin process. Its JSON form is the guest agent's record.
type plugin struct {
	Manifest          manifest
	Protocol, Address string

	// mu guards PID.
	mu  sync.Mutex
	PID int
}

// launchWithRetry makes the manifest's number of attempts. If injectFault is true, each process is killed as it starts.
func (p *plugin) launchWithRetry(injectFault bool) (err error) {
	for attempt := uint64(0); attempt < p.Manifest.StartAttemptCount || p.Manifest.StartAttemptCount == 0; attempt++ {
		err = p.startProcess("unix", "/run/google-guest-agent/plugin-connections/"+p.Manifest.getFullName()+".sock", injectFault)
		if err != nil {
			p.killProcess()
			err = p.startProcess("tcp", "[::]:7001", injectFault)
		}
		if err == nil {
			err = p.callMethod(p.Manifest.StartTimeout, func(ctx context.Context, client pluginpb.GuestAgentPluginClient) error {
				_, err := client.Start(ctx, &pluginpb.StartRequest{})
				return err
			})
		}
		if err == nil {
			return nil
		}
		p.killProcess()
	}
	return err
}

// startProcess starts the plugin and waits until it listens. Like the guest agent, it never reaps the process.
func (p *plugin) startProcess(protocol, address string, injectFault bool) error {
	flags := []string{"--protocol=" + protocol, "--address=" + address, "--errorlogfile=" + errorLogPath}
	cmd := exec.Command(p.Manifest.EntryPoint, slices.Concat(p.Manifest.Args, flags)...)
	p.mu.Lock()
	err := cmd.Start()
	if err == nil {
		p.PID = cmd.Process.Pid
	}
	p.mu.Unlock()
	if err != nil {
		return err
	}
	p.Protocol = protocol
	p.Address = address
	if injectFault {
		p.killProcess()
	}
	for deadline := time.Now().Add(timeoutScale * socketTimeout); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		if stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", cmd.Process.Pid)); err != nil || strings.Contains(string(stat), ") Z ") {
			break
		}
		// An orphaned plugin of the same revision may still listen on the address.
		if conn, err := net.Dial(protocol, address); err == nil {
			isOwnSocket := protocol != "unix" || getPeerPID(conn.(*net.UnixConn)) == cmd.Process.Pid
			exitOnError(conn.Close())
			if isOwnSocket {
				return nil
			}
		}
	}
	return fmt.Errorf("process %d does not listen on %s", cmd.Process.Pid, address)
}

func getPeerPID(conn *net.UnixConn) int {
	file, err := conn.File()
	exitOnError(err)
	defer file.Close()
	credentials, err := syscall.GetsockoptUcred(int(file.Fd()), syscall.SOL_SOCKET, syscall.SO_PEERCRED)
	exitOnError(err)
	return int(credentials.Pid)
}

func (p *plugin) callMethod(timeout time.Duration, call func(context.Context, pluginpb.GuestAgentPluginClient) error) error {
	dial := func(ctx context.Context, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, p.Protocol, p.Address)
	}
	conn, err := grpc.NewClient("passthrough:///plugin",
		grpc.WithContextDialer(dial), grpc.WithTransportCredentials(insecure.NewCredentials()))
	exitOnError(err)
	defer conn.Close()
	ctx, cancel := context.WithTimeout(context.Background(), timeoutScale*timeout)
	defer cancel()
	return call(ctx, pluginpb.NewGuestAgentPluginClient(conn))
}

// isHealthy reports whether GetStatus responds. The status code does not count.
func (p *plugin) isHealthy() bool {
	return p.callMethod(statusTimeout, func(ctx context.Context, client pluginpb.GuestAgentPluginClient) error {
		_, err := client.GetStatus(ctx, &pluginpb.GetStatusRequest{})
		return err
	}) == nil
}

func (p *plugin) stopForUpgrade() {
	err := p.callMethod(p.Manifest.StopTimeout, func(ctx context.Context, client pluginpb.GuestAgentPluginClient) error {
		_, err := client.Stop(ctx, &pluginpb.StopRequest{Cleanup: true})
		return err
	})
	if err != nil {
		log.Printf("stop of %s failed: %v", p.Manifest.Name, err)
	}
	p.killProcess()
}

func (p *plugin) killProcess() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.PID != 0 {
		_ = syscall.Kill(p.PID, syscall.SIGKILL) // The process may have exited.
	}
}
