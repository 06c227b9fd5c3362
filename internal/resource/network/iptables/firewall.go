//go:build linux

// Package iptables maintains one agent's ACCEPT rules in the host's iptables filter chains. Without them, a DROP in
// those chains would override any accept in Berth's nftables table.
//
// Each rule has a comment with the agent ID and the rule's key; rules without that comment are never modified. Rules
// are inserted after the administrator's rules, so that specific blocks still apply, and before the first catch-all
// DROP or REJECT. A chain that cannot drop packets gets no rule, and an empty chain is detected without running iptables.
package iptables

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/google/nftables"
	"golang.org/x/sync/errgroup"

	"berth/internal/platform/fsutil"
)

// Firewall synchronizes the filter chains with the desired rules. It is safe for concurrent use.
type Firewall struct {
	commentPrefix string
	markerPath    string
	listDesired   func() ([]AcceptRule, error)
	log           *slog.Logger

	// applied holds the rules of the last successful sync. It is nil while the state of the chains is unknown.
	applied atomic.Pointer[[]AcceptRule]

	// inUse is the state of the marker file, for as long as that file cannot be written or after it was deleted.
	inUse atomic.Bool

	mu   sync.Mutex
	conn *nftables.Conn
}

// New returns the Firewall of the agent with the given id. It performs no I/O. The file at markerPath exists while the
// host may have rules of this agent. Each sync calls listDesired for the complete set of desired rules.
func New(id, markerPath string, listDesired func() ([]AcceptRule, error), log *slog.Logger) *Firewall {
	return &Firewall{commentPrefix: "berth-" + id + ":", markerPath: markerPath, listDesired: listDesired, log: log}
}

// EnsureRules returns once rules, which must be a subset of the desired rules, are installed. If they already are, it
// returns without waiting for a concurrent sync.
func (f *Firewall) EnsureRules(rules []AcceptRule) error {
	if applied := f.applied.Load(); len(rules) == 0 || applied != nil && isSubset(rules, *applied) {
		return nil
	}
	return f.syncRules(false)
}

// PruneRules deletes the rules that are no longer desired.
func (f *Firewall) PruneRules() error { return f.syncRules(false) }

// RepairRules rereads each chain that should have rules, and restores those that are missing or misplaced.
func (f *Firewall) RepairRules() error { return f.syncRules(true) }

// InUse reports whether the host may have rules of this agent.
func (f *Firewall) InUse() bool {
	_, err := os.Stat(f.markerPath)
	return err == nil || f.inUse.Load()
}

// syncRules applies the desired rules. If force is true, it also checks the chains whose desired rules are unchanged.
func (f *Firewall) syncRules(force bool) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	// Clear f.applied during listDesired: its result may omit a rule that a concurrent EnsureRules is about to request.
	applied := f.applied.Swap(nil)
	desired, err := f.listDesired()
	if err != nil {
		return err
	}
	if applied != nil {
		retained := slices.DeleteFunc(slices.Clone(*applied), func(a AcceptRule) bool { return !slices.ContainsFunc(desired, a.hasSameKey) })
		f.applied.Store(&retained)
	}
	if err := f.applyRules(applied, desired, force); err != nil {
		f.applied.Store(nil)
		return fmt.Errorf("update iptables rules: %w", err)
	}
	f.applied.Store(&desired)
	return nil
}

func (f *Firewall) applyRules(applied *[]AcceptRule, desired []AcceptRule, force bool) error {
	wasInUse := f.InUse()
	if len(desired) == 0 && !wasInUse {
		return nil
	}
	f.inUse.Store(true)
	if len(desired) > 0 {
		f.writeMarker()
	}
	if !wasInUse {
		applied = new([]AcceptRule)
	}
	var stale []chain
	for c := range chainCount {
		desiredInChain := c.filterRules(desired)
		if applied != nil {
			appliedInChain := c.filterRules(*applied)
			if len(desiredInChain) == len(appliedInChain) && isSubset(desiredInChain, appliedInChain) && (!force || len(desiredInChain) == 0) {
				continue
			}
		}
		stale = append(stale, c)
	}
	editors, err := f.openChainEditors(stale)
	if err != nil {
		return err
	}
	var edits errgroup.Group
	for _, e := range editors {
		edits.Go(func() error { return e.syncChain(f.commentPrefix, e.chain.filterRules(desired)) })
	}
	if err := edits.Wait(); err != nil || len(desired) > 0 {
		return err
	}
	f.inUse.Store(false)
	_ = fsutil.RemoveAll(f.markerPath) // A stale marker only makes the next agent check the chains.
	return nil
}

// writeMarker is best effort. Without the marker, the next agent finds stale rules only in chains that should have rules.
func (f *Firewall) writeMarker() {
	if os.MkdirAll(filepath.Dir(f.markerPath), 0o700) == nil {
		_ = os.WriteFile(f.markerPath, nil, 0o600)
	}
}

func isSubset(subset, superset []AcceptRule) bool {
	return !slices.ContainsFunc(subset, func(a AcceptRule) bool { return !slices.ContainsFunc(superset, a.hasSameKey) })
}
