package fleet

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"berth/internal/platform/syncutil"
	"berth/internal/pod"
)

const (
	maxConcurrentRechecks = 16
	// maxVerifiedReportAge is the age up to which verifyNodes does not read a report again.
	maxVerifiedReportAge = time.Second
)

// monitor detects the nodes that fail after they were done. A node rolls back a proven revision that fails repeatedly within
// its rollback window.
type monitor struct {
	backend Backend
	// onFailure is called once for each such node.
	onFailure func(*task, NodeResult)

	mu sync.Mutex
	// nodes is in the order in which the nodes were done.
	nodes    []*monitoredNode
	failures map[*task]NodeResult
}

type monitoredNode struct {
	task *task
	// intentHash identifies the manifest that was Current when the node was done.
	intentHash pod.Hash
	readAt     time.Time
}

// addNode starts to monitor the node of t, if its last report shows a Current revision. readAt is the time of that read.
func (m *monitor) addNode(t *task, readAt time.Time) {
	status, _ := t.target.FindStatus(t.lastReport)
	if t.target.kind == KindDelete || status.Update != pod.UpdateCurrent {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.nodes = append(m.nodes, &monitoredNode{task: t, intentHash: status.IntentHash, readAt: readAt})
}

func (m *monitor) hasFailure() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.failures) > 0
}

// startRechecks reads nodes at the backend's rate until stop is called. stop returns when no recheck is running.
func (m *monitor) startRechecks(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var loop sync.WaitGroup
	loop.Go(func() {
		for limit := m.backend.RecheckLimit(); syncutil.Sleep(ctx, limit.Interval); {
			_ = m.recheckNodes(ctx, m.selectNodes(limit.NodeCount)) // verifyNodes reports a read error that persists
		}
	})
	return func() {
		cancel()
		loop.Wait()
	}
}

// selectNodes returns at most count nodes. Half are those that were done first, because a failure that takes time to appear
// reaches them first. The others are those with the oldest reports.
func (m *monitor) selectNodes(count int) []*monitoredNode {
	m.mu.Lock()
	defer m.mu.Unlock()
	nodes := slices.Clone(m.nodes)
	if len(nodes) <= count {
		return nodes
	}
	slices.SortStableFunc(nodes[count/2:], func(a, b *monitoredNode) int { return a.readAt.Compare(b.readAt) })
	return nodes[:count]
}

// verifyNodes rechecks every node that has no recent report.
func (m *monitor) verifyNodes(ctx context.Context) error {
	isRecent := func(node *monitoredNode) bool { return time.Since(node.readAt) <= maxVerifiedReportAge }
	m.mu.Lock()
	nodes := slices.DeleteFunc(slices.Clone(m.nodes), isRecent)
	m.mu.Unlock()
	if err := m.recheckNodes(ctx, nodes); err != nil {
		return fmt.Errorf("verify the nodes that are done: %w", err)
	}
	return nil
}

func (m *monitor) recheckNodes(ctx context.Context, nodes []*monitoredNode) error {
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(maxConcurrentRechecks)
	for _, node := range nodes {
		reads.Go(func() error {
			report, err := m.backend.ReadReport(ctx, node.task.node.Name, node.task.target.pod)
			if err == nil {
				m.recordReport(node, report)
			}
			return err
		})
	}
	return reads.Wait()
}

// recordReport fails node if report shows that its manifest has failed. A missing report is no failure, because a node can be
// stopped or deleted for unrelated reasons.
func (m *monitor) recordReport(node *monitoredNode, report Report) {
	status, _ := node.task.target.FindStatus(report)
	hasFailed := hasRegressed(status)
	m.mu.Lock()
	defer m.mu.Unlock()
	node.readAt = time.Now()
	if _, isKnown := m.failures[node.task]; isKnown || !hasFailed || status.IntentHash != node.intentHash {
		return
	}
	state := "rolling back"
	if hasFailedUpdate(status) {
		state = string(status.Update)
	}
	result := NodeResult{OutcomeFailed, formatReason("was done, and is now "+state, status)}
	if node.task.target.isApplication {
		result.Reason = fmt.Sprintf("pod %s: %s", status.Name, result.Reason)
	}
	m.failures[node.task] = result
	m.onFailure(node.task, result)
}
