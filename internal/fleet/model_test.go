package fleet

import (
	"context"
	"errors"
	"iter"
	"maps"
	"sync"
	"time"

	"berth/internal/pod"
)

const podKey = pod.KeyPodPrefix + "web"

// behavior is how a model node responds to the value "new".
type behavior int

const (
	behaviorSucceed behavior = iota
	behaviorRollBack
	behaviorHang
	behaviorDenyWrite
	behaviorDeletedBeforeWrite
	behaviorDeletedAfterWrite
)

type modelNode struct {
	name       string
	value      Value
	behavior   behavior
	vmStopped  bool
	podStopped bool
	unready    bool
	deleted    bool
	// The result of a write is available resultDelay after writtenAt. For the first reportLag, the node returns staleReport.
	writtenAt              time.Time
	resultDelay, reportLag time.Duration
	staleReport            Report
	// regressionDelay, unless zero, is the time after its result at which the node rolls back the value "new".
	regressionDelay time.Duration
	readCount       int
}

func (n *modelNode) isInProgress() bool {
	if n.vmStopped || n.podStopped || n.deleted {
		return false
	}
	return time.Since(n.writtenAt) < n.resultDelay || n.value.Text == "new" && n.behavior == behaviorHang
}

func (n *modelNode) hasRegressed() bool {
	return n.regressionDelay > 0 && time.Since(n.writtenAt) >= n.resultDelay+n.regressionDelay
}

func (n *modelNode) buildReport() Report {
	switch {
	case n.vmStopped:
		return Report{UnavailableReason: "TERMINATED"}
	case time.Since(n.writtenAt) < n.reportLag:
		return n.staleReport
	case !n.value.IsSet:
		return Report{Time: time.Now()}
	}
	hash := pod.ComputeHash(n.value.Text)
	status := pod.Status{
		Name: "web", Source: pod.SourceInstance, Phase: pod.PhaseRunning, Ready: true,
		Update: pod.UpdateCurrent, IntentHash: hash, RevisionHash: hash,
	}
	isNew := n.value.Text == "new"
	switch {
	case n.podStopped:
		status.Phase = pod.PhaseStopped
		status.Ready = false
		status.Update = pod.UpdateProgressing
	case n.isInProgress():
		status.Update = pod.UpdateProgressing
	case isNew && (n.behavior == behaviorRollBack || n.hasRegressed()):
		status.Update = pod.UpdateRolledBack
		status.RevisionHash = pod.ComputeHash("old")
		status.Message = "exit code 3"
	case !isNew && n.unready && n.writtenAt.IsZero():
		status.Ready = false
	}
	return Report{Time: time.Now(), Pods: []pod.Status{status}}
}

// model is an in-memory Group. Tests check each write and progress event of a rollout against its state.
type model struct {
	mu                 sync.Mutex
	nodes              map[string]*modelNode
	onWrite            func(*modelNode, Edit)
	onSetGroupMetadata func()
	groupValue         Value
	refreshedCount     int
	readErr            error
}

func (m *model) Source() pod.Source { return pod.SourceInstance }

func (m *model) ListNodes(context.Context) ([]Node, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var nodes []Node
	for n := range maps.Values(m.nodes) {
		node := Node{Name: n.name, Keys: map[string]string{}, Report: n.buildReport()}
		if n.value.IsSet {
			node.Keys[podKey] = n.value.Text
		}
		if n.vmStopped {
			node.StoppedState = "TERMINATED"
		}
		if !n.deleted {
			nodes = append(nodes, node)
		}
	}
	return nodes, nil
}

func (m *model) ApplyEdit(_ context.Context, name string, edit Edit) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	n := m.nodes[name]
	switch {
	case n.behavior == behaviorDeletedBeforeWrite:
		n.deleted = true
		return ErrNodeNotFound
	case n.value == edit.To:
		return nil
	case n.value != edit.From:
		return ErrConflict
	case n.behavior == behaviorDenyWrite:
		return errors.New("permission denied")
	}
	m.onWrite(n, edit)
	if n.staleReport.Time.IsZero() || !n.writtenAt.IsZero() {
		n.staleReport = n.buildReport()
	}
	n.value = edit.To
	n.writtenAt = time.Now()
	n.deleted = n.behavior == behaviorDeletedAfterWrite && !n.vmStopped
	return nil
}

func (m *model) WatchReports(ctx context.Context, name string, _ pod.Name) iter.Seq2[Report, error] {
	return func(yield func(Report, error) bool) {
		for {
			select {
			case <-time.After(3 * time.Second):
			case <-ctx.Done():
			}
			m.mu.Lock()
			report, err := m.nodes[name].buildReport(), ctx.Err()
			if m.nodes[name].deleted {
				err = ErrNodeNotFound
			}
			m.mu.Unlock()
			if !yield(report, err) || err != nil {
				return
			}
		}
	}
}

func (m *model) ReadReport(_ context.Context, name string, _ pod.Name) (Report, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.nodes[name].readCount++
	return m.nodes[name].buildReport(), m.readErr
}

func (m *model) RecheckLimit() RecheckLimit {
	return RecheckLimit{NodeCount: 4, Interval: 10 * time.Second}
}

func (m *model) SetGroupMetadata(_ context.Context, _ string, value Value) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.groupValue = value
	if m.onSetGroupMetadata != nil {
		m.onSetGroupMetadata()
	}
	return nil
}

func (m *model) ApplyGroupConfig(_ context.Context, nodes []string) error {
	m.refreshedCount = len(nodes)
	return nil
}

func (m *model) countNodes(match func(*modelNode) bool) (count int) {
	for _, n := range m.nodes {
		if match(n) {
			count++
		}
	}
	return count
}

func (m *model) runRollout(ctx context.Context, options Options) (Result, error) {
	nodes, _ := m.ListNodes(ctx)
	return RunRollout(ctx, m, NewPlan(NewDeployTarget(podKey, "new"), m.Source(), nodes), options)
}
