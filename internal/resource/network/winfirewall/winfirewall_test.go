package winfirewall

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
)

// ruleTable models netsh: names need not be unique, and a command that matches no rule fails.
type ruleTable struct {
	// rules has the arguments of each add command, from its name on.
	rules            []string
	isServiceStopped bool
	deletedNames     []string
}

func (table *ruleTable) runNetsh(_ context.Context, args ...string) error {
	hasName := func(rule string) bool { return strings.HasPrefix(rule, args[2]+" ") }
	switch {
	case table.isServiceStopped:
		return errors.New("cannot contact the service")
	case args[0] == "add":
		table.rules = append(table.rules, strings.Join(args[2:], " "))
	case args[2] != "name=all" && !slices.ContainsFunc(table.rules, hasName):
		return errors.New("no rule matches")
	case args[0] == "delete":
		table.rules = slices.DeleteFunc(table.rules, hasName)
		table.deletedNames = append(table.deletedNames, args[2])
	}
	return nil
}

func TestSyncRules_ConvergesAcrossRestartsAndFailures(t *testing.T) {
	expectedArgs := map[Rule]string{
		{Protocol: pod.TCP, Port: 80}:   "name=berth-ab-tcp-80 dir=in action=allow protocol=tcp localport=80",
		{Protocol: pod.UDP, Port: 80}:   "name=berth-ab-udp-80 dir=in action=allow protocol=udp localport=80",
		{Protocol: pod.TCP, Port: 8080}: "name=berth-ab-tcp-8080 dir=in action=allow protocol=tcp localport=8080",
		{Protocol: pod.TCP, Port: 80, IP: netip.MustParseAddr("10.0.0.2")}: "name=berth-ab-tcp-80-10.0.0.2 dir=in action=allow " +
			"protocol=tcp localport=80 localip=10.0.0.2",
	}
	candidates := slices.SortedFunc(maps.Keys(expectedArgs), func(a, b Rule) int { return strings.Compare(expectedArgs[a], expectedArgs[b]) })
	const foreignRule = "name=RemoteDesktop dir=in"
	table := &ruleTable{rules: []string{foreignRule}}
	recordPath := filepath.Join(t.TempDir(), "firewall.json")
	firewall := New("ab", recordPath, table.runNetsh)
	random := rand.New(rand.NewPCG(1, 2))
	for step := range 300 {
		if random.IntN(4) == 0 {
			firewall = New("ab", recordPath, table.runNetsh)
		}
		desired := slices.DeleteFunc(slices.Clone(candidates), func(Rule) bool { return random.IntN(2) == 0 })
		table.isServiceStopped = random.IntN(4) == 0
		table.deletedNames = nil
		err := firewall.SyncRules(t.Context(), desired)
		if table.isServiceStopped {
			continue
		}
		testutil.RequireNoError(t, err)
		expected := []string{foreignRule}
		for _, rule := range desired {
			expected = append(expected, expectedArgs[rule])
			if slices.Contains(table.deletedNames, strings.Fields(expectedArgs[rule])[0]) {
				t.Errorf("step %d deleted the desired rule %+v", step, rule)
			}
		}
		if !slices.Equal(slices.Sorted(slices.Values(table.rules)), slices.Sorted(slices.Values(expected))) {
			t.Fatalf("step %d: expected the rules %q, got %q", step, expected, table.rules)
		}
	}
}

func TestSyncRules_ReportsStoppedService(t *testing.T) {
	table := &ruleTable{isServiceStopped: true}
	firewall := New("ab", filepath.Join(t.TempDir(), "firewall.json"), table.runNetsh)
	addErr := firewall.SyncRules(t.Context(), []Rule{{Protocol: pod.TCP, Port: 80}})
	deleteErr := firewall.SyncRules(t.Context(), nil)
	testutil.AssertContains(t, fmt.Sprint(addErr, deleteErr), "add the rule berth-ab-tcp-80", "delete the rule berth-ab-tcp-80")
}
