package network

import (
	"context"
	"fmt"
	"net/netip"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/windows"

	"berth/internal/platform/acl"
	"berth/internal/platform/retry"
	"berth/internal/pod"
	"berth/internal/resource/network/winfirewall"
)

const netshTimeout = 30 * time.Second

// RunRepairLoop keeps the declared ports open in Windows Firewall until ctx is done. It passes each pass to track. netsh
// takes hundreds of milliseconds, and fails if the firewall's service is disabled, so no launch waits for it.
func (m *Manager) RunRepairLoop(ctx context.Context, track func(repair func() error)) error {
	backoff := retry.NewBackoff(time.Second, 10*time.Minute)
	for ctx.Err() == nil {
		var retryTimer <-chan time.Time
		track(func() error {
			err := m.syncFirewall(ctx)
			if err != nil {
				retryTimer = time.After(backoff.Next())
			}
			return err
		})
		select {
		case <-m.portsChanged:
		case <-retryTimer:
		case <-ctx.Done():
		}
	}
	return nil
}

func (m *Manager) syncFirewall(ctx context.Context) error {
	if !acl.IsElevated() {
		return nil
	}
	m.firewallMu.Lock()
	defer m.firewallMu.Unlock()
	if m.firewall == nil {
		m.firewall = winfirewall.New(m.opts.ID, filepath.Join(m.opts.StateDir, "firewall.json"), runNetsh)
	}
	rules, err := m.listFirewallRules()
	if err != nil {
		return err
	}
	return m.firewall.SyncRules(ctx, rules)
}

func (m *Manager) listFirewallRules() ([]winfirewall.Rule, error) {
	var rules []winfirewall.Rule
	addRule := func(protocol pod.Protocol, ip netip.Addr, port uint16) {
		if ip.IsUnspecified() {
			ip = netip.Addr{}
		}
		if rule := (winfirewall.Rule{Protocol: protocol, IP: ip, Port: port}); !ip.IsLoopback() && !slices.Contains(rules, rule) {
			rules = append(rules, rule)
		}
	}
	err := m.withLock(func() error {
		for _, run := range m.allocations.liveRuns() {
			for _, binding := range run.Ports {
				addRule(binding.Protocol, binding.IP, binding.Port)
			}
		}
		for _, address := range m.agentPorts {
			addRule(pod.TCP, address.Addr().Unmap().WithZone(""), address.Port())
		}
		return nil
	})
	return rules, err
}

func runNetsh(ctx context.Context, args ...string) error {
	systemDir, err := windows.GetSystemDirectory()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, netshTimeout)
	defer cancel()
	command := exec.CommandContext(ctx, filepath.Join(systemDir, "netsh.exe"), append([]string{"advfirewall", "firewall"}, args...)...)
	command.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_NO_WINDOW}
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("netsh: %w: %.300q", err, strings.TrimSpace(string(output)))
	}
	return nil
}
