// Package reconciler drives each pod from its observed state to its desired state. It gathers the inputs of
// lifecycle.ComputePlan, stores the resulting record, and then applies the plan.
//
// Pod names wait in a queue. Each name is reconciled by one goroutine at a time and has its own, so a pod is never
// reconciled twice at once, and no reconcile blocks another.
package reconciler

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/util/workqueue"

	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/state/podstore"
)

// The bounds of the exponential backoff after a failed reconcile or operation.
const (
	initialRetryDelay = 250 * time.Millisecond
	maxRetryDelay     = time.Minute
)

// Queue holds the names of the pods that need a reconcile.
type Queue = workqueue.TypedDelayingInterface[pod.Name]

// NewQueue returns an empty queue, which the caller must shut down. metrics may be nil.
func NewQueue(metrics workqueue.MetricsProvider) Queue {
	config := workqueue.TypedDelayingQueueConfig[pod.Name]{MetricsProvider: metrics}
	if metrics != nil {
		config.Name = "pods"
	}
	return workqueue.NewTypedDelayingQueueWithConfig(config)
}

// Reconciler manages all pods. It is safe for concurrent use.
type Reconciler struct {
	config Config
	deps   Dependencies
	// startedAt is the steady time of LoadRecords, at which probing resumed. It is set before any goroutine that reads it.
	startedAt time.Time
	// sequence orders the reads of intents across pods.
	sequence atomic.Uint64
	// sourcesRead is closed once a source has delivered a snapshot, or if there is no source.
	sourcesRead     chan struct{}
	markSourcesRead func()
	// goroutines counts the running reconciles and operations.
	goroutines sync.WaitGroup
	// stopOrderMu is held, before mu, while the stop order is passed to the supervisor.
	stopOrderMu sync.Mutex

	mu      sync.Mutex
	workers map[pod.Name]*worker
	// resolvedPaths has the target of each host path that had a symbolic link when a manifest with that path was last read.
	resolvedPaths map[string]string
	// peerWatchers has, for each pod name, the pods to queue at the next change of its lifecycle.Peer.
	peerWatchers map[pod.Name]map[pod.Name]bool
	// isStopOrderOutdated is set if the dependencies of a run have changed since they were passed to the supervisor.
	isStopOrderOutdated bool
}

// New returns a Reconciler that has no pods. It performs no I/O.
func New(config Config, deps Dependencies) *Reconciler {
	r := &Reconciler{
		config: config, deps: deps, workers: map[pod.Name]*worker{}, resolvedPaths: map[string]string{}, sourcesRead: make(chan struct{}),
		peerWatchers: map[pod.Name]map[pod.Name]bool{},
	}
	r.markSourcesRead = sync.OnceFunc(func() { close(r.sourcesRead) })
	return r
}

// LoadRecords adopts the stored records and publishes their status. Call it once, before Run.
func (r *Reconciler) LoadRecords(stored podstore.LoadResult) {
	r.startedAt = r.deps.Clock.Now() // The source timeout excludes the modules that were set up before this call.
	for _, record := range stored.Records {
		r.ensureWorker(record.Name).loadRecord(record)
	}
	r.syncStopOrder()
	for name, err := range stored.Corrupt {
		r.deps.Events.Record(pod.Event{Pod: name, Kind: pod.EventRepaired, Message: err.Error()})
		r.deps.Queue.Add(name)
	}
}

func (r *Reconciler) ensureWorker(name pod.Name) *worker {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.workers[name] == nil {
		r.workers[name] = newWorker(r, name)
	}
	return r.workers[name]
}

// Run reconciles pods until ctx is done, and leaves every pod running when it returns. A pod without processes is not reconciled
// until sourcesSynced is closed or Config.SourceTimeout has elapsed.
func (r *Reconciler) Run(ctx context.Context, sourcesSynced <-chan struct{}) {
	sourceTimeout := r.getSourceTimeout()
	sourceWait, endSourceWait := context.WithTimeout(ctx, sourceTimeout)
	defer endSourceWait()
	defer r.goroutines.Wait()
	defer context.AfterFunc(ctx, r.deps.Queue.ShutDown)()
	defer time.AfterFunc(sourceTimeout, r.enqueueAll).Stop()
	r.goroutines.Go(func() {
		select {
		case <-sourcesSynced:
			r.markSourcesRead()
		case <-ctx.Done():
		}
		endSourceWait()
	})
	r.enqueueAll()
	for {
		name, shutDown := r.deps.Queue.Get()
		if shutDown {
			return
		}
		r.goroutines.Go(func() {
			defer r.deps.Queue.Done(name)
			if snapshot, _ := r.deps.Snapshots.Get(name); !snapshot.HasProcesses {
				<-sourceWait.Done()
			}
			if ctx.Err() == nil {
				r.reconcileWithRetry(ctx, r.ensureWorker(name))
			}
		})
	}
}

// getSourceTimeout returns what remains of Config.SourceTimeout.
func (r *Reconciler) getSourceTimeout() time.Duration {
	return r.deps.Clock.Until(r.startedAt.Add(r.config.SourceTimeout))
}

// reconcileWithRetry reconciles a pod once, and requeues it with backoff if that fails.
func (r *Reconciler) reconcileWithRetry(ctx context.Context, w *worker) {
	err := r.deps.Metrics.Track(func() error { return w.reconcilePod(ctx) })
	r.syncStopOrder()
	if err == nil || ctx.Err() != nil {
		w.backoff.Reset()
		return
	}
	r.deps.Log.Warn("pod reconcile failed; requeuing with backoff", "pod", w.name, "error", err)
	r.deps.Queue.AddAfter(w.name, w.backoff.Next())
}

func (r *Reconciler) enqueueAll() {
	r.mu.Lock()
	names := slices.Collect(maps.Keys(r.workers))
	r.mu.Unlock()
	for _, name := range names {
		r.deps.Queue.Add(name)
	}
}

// Resync queues every pod that has a record or holds a resource on the host, so that orphans are found and removed. It also
// refills the disk reserve.
func (r *Reconciler) Resync(ctx context.Context) error {
	names, rescanErr := r.deps.Launcher.Rescan()
	for _, name := range slices.Concat(names, r.deps.Supervisor.ListPods()) {
		r.deps.Queue.Add(name)
	}
	r.enqueueAll()
	if err := r.deps.Supervisor.WaitUntilConnected(ctx); err != nil {
		return err
	}
	return errors.Join(rescanErr, r.deps.Supervisor.RemoveOrphans(ctx), r.deps.Disk.RefillReserve())
}

// ListDigests returns the digests of the images and artifacts that run, are about to run, or are needed for a rollback.
func (r *Reconciler) ListDigests() []string {
	var digests []string
	r.mu.Lock()
	for _, w := range r.workers {
		for _, revision := range w.revisions {
			digests = slices.AppendSeq(digests, maps.Values(revision.Digests))
		}
	}
	r.mu.Unlock()
	return append(digests, r.deps.Launcher.ListDigests()...)
}

// MayPodExist reports whether a pod has a run or may be declared. Unlike its snapshot, the result does not depend on its record.
// It waits for the first snapshot of a source until Config.SourceTimeout has elapsed.
func (r *Reconciler) MayPodExist(name pod.Name) bool {
	select {
	case <-r.sourcesRead:
	case <-time.After(r.getSourceTimeout()):
	}
	select {
	case <-r.sourcesRead:
	default:
		return true
	}
	hasRun := len(r.deps.Launcher.ListRuns(name)) > 0
	return hasRun || r.deps.Intents.ResolveIntent(&lifecycle.Record{Name: name}).Presence != lifecycle.PresenceAbsent
}
