package prune

import (
	"context"
	"errors"
	"slices"
	"time"

	"berth/internal/pod"
)

// retainedDigests are the digests that the pods' histories name, in the order in which they may be deleted.
type retainedDigests []string

// orderByRetention returns the distinct digests of histories, one history per pod. Each digest is ordered by the newest
// entry that names it, oldest first.
func orderByRetention(histories [][]pod.HistoryEntry) retainedDigests {
	var entries []pod.HistoryEntry
	for _, history := range histories {
		var latestTime time.Time
		for _, entry := range history {
			// A step of the wall clock must not reorder the entries of one pod.
			if entry.Time.After(latestTime) {
				latestTime = entry.Time
			}
			entry.Time = latestTime
			entries = append(entries, entry)
		}
	}
	slices.SortStableFunc(entries, func(a, b pod.HistoryEntry) int { return a.Time.Compare(b.Time) })
	var digests retainedDigests
	isListed := map[string]bool{}
	for _, entry := range slices.Backward(entries) {
		for _, image := range entry.Images {
			if !isListed[image.Digest] {
				isListed[image.Digest] = true
				digests = append(digests, image.Digest)
			}
		}
	}
	slices.Reverse(digests)
	return digests
}

func (m *Module) listPodHistories() [][]pod.HistoryEntry {
	var histories [][]pod.HistoryEntry
	for _, snapshot := range m.deps.Pods.List() {
		histories = append(histories, snapshot.Record.ListHistory())
	}
	return histories
}

// pruneStep deletes content of store that listProtected does not name. It reports whether more has to be deleted.
type pruneStep func(store ContentStore, listProtected func() []string) (needsMore bool, err error)

// pruneInRetentionOrder calls step for every store with all history protected. It then unprotects one digest at a time,
// oldest first, and repeats step for the stores that need more. Digests that are in use are always protected.
func (m *Module) pruneInRetentionOrder(ctx context.Context, step pruneStep) (errs error) {
	if err := m.deps.WaitForSupervisor(ctx); err != nil {
		return err
	}
	m.pruneMu.Lock()
	defer m.pruneMu.Unlock()
	retained := orderByRetention(m.listHistories())
	stores := slices.Clone(m.contentStores)
	for releasedCount := 0; releasedCount <= len(retained) && len(stores) > 0 && ctx.Err() == nil; releasedCount++ {
		listProtected := func() []string { return slices.Concat(m.deps.ListDigests(), retained[releasedCount:]) }
		var unsatisfiedStores []ContentStore
		for _, store := range stores {
			needsMore, err := step(store, listProtected)
			if needsMore && err == nil {
				needsMore, err = m.hasUnusedContent(ctx, store)
			}
			if needsMore && err == nil {
				unsatisfiedStores = append(unsatisfiedStores, store)
			}
			errs = errors.Join(errs, err)
		}
		stores = unsatisfiedStores
	}
	return errs
}

// hasUnusedContent reports whether store has content that is not in use, including content that a history names.
func (m *Module) hasUnusedContent(ctx context.Context, store ContentStore) (bool, error) {
	items, err := store.PruneUnused(ctx, m.deps.ListDigests, true)
	return len(items) > 0, err
}

func (m *Module) pruneToLimits(ctx context.Context) error {
	return m.pruneInRetentionOrder(ctx, func(store ContentStore, listProtected func() []string) (bool, error) {
		if err := store.PruneToLimits(ctx, listProtected, m.logRemoval); err != nil {
			return false, err
		}
		return store.ExceedsLimits()
	})
}

// ReclaimDiskSpace deletes all unused content that no history names, and then the history's content, oldest first, until
// hasSpace returns true. A download calls it when disk space is low.
func (m *Module) ReclaimDiskSpace(ctx context.Context, hasSpace func() bool) {
	if !m.enabled {
		return
	}
	err := m.pruneInRetentionOrder(ctx, func(store ContentStore, listProtected func() []string) (bool, error) {
		if hasSpace() {
			return false, nil
		}
		items, err := store.PruneUnused(ctx, listProtected, false)
		for _, item := range items {
			m.logRemoval(item.Name, item.Bytes)
		}
		return !hasSpace(), err
	})
	if err != nil {
		m.scope.Log().Warn("cannot reclaim disk space", "error", err)
	}
}

func (m *Module) logRemoval(name string, bytes int64) {
	m.scope.Log().Info("pruned", "name", name, "bytes", bytes)
}
