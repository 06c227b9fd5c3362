// Package winfirewall maintains inbound rules in Windows Firewall through netsh.
//
// Rules outlive the agent and a reboot, and netsh lists them only as translated text. The package therefore records each rule
// in a file before it adds the rule, and reads only netsh's exit code.
package winfirewall

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"
	"strconv"

	"berth/internal/platform/fsutil"
	"berth/internal/pod"
)

// Rule allows inbound connections to one port.
type Rule struct {
	Protocol pod.Protocol `json:"protocol"`
	// IP is the local address. The zero value means all addresses.
	IP   netip.Addr `json:"ip,omitzero"`
	Port uint16     `json:"port"`
}

// CommandRunner runs `netsh advfirewall firewall` with args. It returns an error unless the exit code is 0.
type CommandRunner func(ctx context.Context, args ...string) error

// Firewall is not safe for concurrent use.
type Firewall struct {
	ownerID    string
	recordPath string
	runNetsh   CommandRunner
	// verified has the rules that this process has added or found.
	verified map[Rule]bool
}

// New returns a Firewall whose rule names contain ownerID, and which records its rules at recordPath. It performs no I/O.
func New(ownerID, recordPath string, runNetsh CommandRunner) *Firewall {
	return &Firewall{ownerID: ownerID, recordPath: recordPath, runNetsh: runNetsh, verified: map[Rule]bool{}}
}

// SyncRules adds the desired rules and deletes the other recorded ones. It never removes a desired rule, even briefly.
// After an error, another call completes the work.
func (f *Firewall) SyncRules(ctx context.Context, desired []Rule) error {
	recorded, err := fsutil.ReadJSONWithBackup[[]Rule](f.recordPath)
	var errs []error
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		errs = append(errs, err) // The next write replaces the damaged record.
	}
	known := slices.Clone(recorded)
	for _, rule := range desired {
		if !slices.Contains(known, rule) {
			known = append(known, rule)
		}
	}
	if len(known) > len(recorded) {
		errs = append(errs, f.saveRecord(known)) // A full disk must not keep a port closed.
	}
	remaining := slices.DeleteFunc(slices.Clone(known), func(rule Rule) bool {
		if slices.Contains(desired, rule) {
			errs = append(errs, f.ensureRule(ctx, rule))
			return false
		}
		err := f.deleteRule(ctx, rule)
		errs = append(errs, err)
		return err == nil
	})
	if len(remaining) < len(known) {
		errs = append(errs, f.saveRecord(remaining))
	}
	return errors.Join(errs...)
}

func (f *Firewall) saveRecord(rules []Rule) error {
	if err := fsutil.ReplaceJSONWithBackup(f.recordPath, rules); err != nil {
		return fmt.Errorf("record the rules of Windows Firewall: %w", err)
	}
	return nil
}

func (f *Firewall) ensureRule(ctx context.Context, rule Rule) error {
	name := f.formatRuleName(rule)
	if !f.verified[rule] && f.runNetsh(ctx, "show", "rule", "name="+name) != nil {
		if err := f.addRule(ctx, rule); err != nil {
			return fmt.Errorf("add the rule %s to Windows Firewall: %w", name, err)
		}
	}
	f.verified[rule] = true
	return nil
}

func (f *Firewall) addRule(ctx context.Context, rule Rule) error {
	args := []string{
		"add", "rule", "name=" + f.formatRuleName(rule), "dir=in", "action=allow",
		"protocol=" + string(rule.Protocol), "localport=" + strconv.Itoa(int(rule.Port)),
	}
	if rule.IP.IsValid() {
		args = append(args, "localip="+rule.IP.String())
	}
	return f.runNetsh(ctx, args...)
}

func (f *Firewall) deleteRule(ctx context.Context, rule Rule) error {
	delete(f.verified, rule)
	name := f.formatRuleName(rule)
	err := f.runNetsh(ctx, "delete", "rule", "name="+name)
	// A missing rule and a stopped firewall service have the same exit code. Only the service's failure prevents a listing.
	if err != nil && (f.runNetsh(ctx, "show", "rule", "name="+name) == nil || f.runNetsh(ctx, "show", "rule", "name=all") != nil) {
		return fmt.Errorf("delete the rule %s from Windows Firewall: %w", name, err)
	}
	return nil
}

// formatRuleName returns a name without spaces, which netsh would need quoted in its own way.
func (f *Firewall) formatRuleName(rule Rule) string {
	name := fmt.Sprintf("berth-%s-%s-%d", f.ownerID, rule.Protocol, rule.Port)
	if rule.IP.IsValid() {
		name += "-" + rule.IP.String()
	}
	return name
}
