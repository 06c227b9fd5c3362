// Package fleet plans and runs a rolling update of one key across a set of nodes.
//
// A rollout updates one node at a time until a node succeeds, then at most Options.MaxUnavailable nodes concurrently,
// and starts no node after a failure, including that of a node that was done. It stores no state: a repeated run resumes
// from the nodes' keys and reports. Requests and memory are linear in the number of nodes and in the duration.
package fleet

import (
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"time"

	"berth/internal/pod"
)

// Backend is a set of nodes and the store that holds their keys. Every store uses the metadata key names in this interface.
type Backend interface {
	// Source identifies the store in pod statuses.
	Source() pod.Source
	// ListNodes returns the keys and the current report of every node.
	ListNodes(ctx context.Context) ([]Node, error)
	// ApplyEdit changes the keys of node in one write. It returns ErrConflict if edit.Key equals neither edit.From nor edit.To.
	ApplyEdit(ctx context.Context, node string, edit Edit) error
	// WatchReports yields the reports of node, which cover at least the pod or application name, until it yields an error.
	// It retries transient errors of the store, and yields ctx.Err() when ctx is done.
	WatchReports(ctx context.Context, node string, name pod.Name) iter.Seq2[Report, error]
	// ReadReport returns the current report of node, which covers the same pods. It retries transient errors.
	ReadReport(ctx context.Context, node string, name pod.Name) (Report, error)
	// RecheckLimit returns the rate at which a rollout may call ReadReport while other nodes are in progress.
	RecheckLimit() RecheckLimit
}

// RecheckLimit allows NodeCount reads per Interval, each of a different node.
type RecheckLimit struct {
	NodeCount int
	Interval  time.Duration
}

// Group is a Backend that creates nodes automatically, such as a managed instance group.
type Group interface {
	Backend
	// SetGroupMetadata sets key to value for the nodes that the group creates from now on.
	SetGroupMetadata(ctx context.Context, key string, value Value) error
	// ApplyGroupConfig applies the group's metadata to nodes, so that they keep it when the group repairs them.
	ApplyGroupConfig(ctx context.Context, nodes []string) error
}

// Errors that a Backend returns after a concurrent change by another client.
var (
	ErrNodeNotFound = errors.New("the node no longer exists")
	ErrConflict     = errors.New("another client changed the key during the rollout")
)

// Node is the state of one machine at the time of Backend.ListNodes.
type Node struct {
	Name string
	// Keys holds Berth's keys only.
	Keys map[string]string
	// StoppedState is the state of a machine that is known not to be running, such as "TERMINATED". Otherwise it is empty.
	StoppedState string
	Report       Report
}

// Value returns the value of key on the node.
func (n *Node) Value(key string) Value {
	text, set := n.Keys[key]
	return Value{Text: text, IsSet: set}
}

// ListPods returns the sorted names of the pods that the node declares or reports, and of the applications of which it
// reports no pod.
func (n *Node) ListPods() []pod.Name {
	var names []pod.Name
	for key := range n.Keys {
		if name, ok := pod.NameFromKey(key); ok {
			names = append(names, name)
		} else if name, ok := pod.ApplicationFromKey(key); ok && len(n.Report.listMembers(name)) == 0 {
			names = append(names, name)
		}
	}
	for i := range n.Report.Pods {
		names = append(names, n.Report.Pods[i].Name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Report is the pod status that a node has published.
type Report struct {
	// Time distinguishes successive reports of one node.
	Time time.Time
	Pods []pod.Status
	// UnavailableReason explains why the node has no valid report. If it is set, the other fields are empty.
	UnavailableReason string
}

// FindPod returns the status of the pod name.
func (r Report) FindPod(name pod.Name) (pod.Status, bool) {
	return pod.Report{Pods: r.Pods}.FindPod(name)
}

// Value is a key's content. The zero Value is an absent key, which differs from an empty one.
type Value struct {
	Text  string
	IsSet bool
}

// Edit is a change of one key.
type Edit struct {
	Key      string
	From, To Value
	// Tokens has the new values of the token keys that the same write sets or deletes, whatever their present values.
	Tokens map[string]Value
}

// GetValues returns the new value of each key that the edit writes.
func (e Edit) GetValues() map[string]Value {
	values := map[string]Value{e.Key: e.To}
	maps.Copy(values, e.Tokens)
	return values
}

// ChangesNode reports whether the edit would change a key of node.
func (e Edit) ChangesNode(node *Node) bool {
	for key, value := range e.GetValues() {
		if node.Value(key) != value {
			return true
		}
	}
	return false
}

// StringInterner deduplicates strings, so that a manifest that many nodes share is in memory once.
type StringInterner map[string]string

// Intern returns the first string passed to it that equals text.
func (interner StringInterner) Intern(text string) string {
	if first, ok := interner[text]; ok {
		return first
	}
	interner[text] = text
	return text
}
