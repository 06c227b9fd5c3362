package process

import (
	"cmp"
	"slices"
	"testing"
)

func TestSelectTreeMembers(t *testing.T) {
	table := map[int]procStat{
		1:  {parentPID: 0, sessionID: 0},
		5:  {parentPID: 1, sessionID: 5},   // the supervisor
		10: {parentPID: 5, sessionID: 10},  // the leader
		11: {parentPID: 10, sessionID: 11}, // a child in a new session
		12: {parentPID: 1, sessionID: 11},  // an orphan of that session
		13: {parentPID: 12, sessionID: 13},
		20: {parentPID: 5, sessionID: 20}, // another command
		21: {parentPID: 1, sessionID: 21}, // a daemon
	}
	members := selectTreeMembers(table, map[int]bool{10: true})
	slices.SortFunc(members, func(a, b ID) int { return cmp.Compare(a.PID, b.PID) })
	if expected := []ID{{PID: 10}, {PID: 11}, {PID: 12}, {PID: 13}}; !slices.Equal(members, expected) {
		t.Errorf("expected %v, got %v", expected, members)
	}
}
