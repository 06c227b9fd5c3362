package usage

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"berth/internal/api/control"
	"berth/internal/api/usageapi"
	"berth/internal/platform/fsutil"
	"berth/internal/pod"
	"berth/internal/reconciler"
	"berth/internal/state/layout"
	"berth/internal/state/podlog"
)

// inventoryItem is a stored item whose Owners are resolved.
type inventoryItem struct {
	usageapi.StoredItem
	// isInUse is set for an image or an artifact that a revision of an owner needs.
	isInUse       bool
	isReclaimable bool
}

// listItems returns the items of all stores, and the files that the supervisor writes. The list is partial after an error.
func (m *Module) listItems(snapshots []reconciler.PodSnapshot) (items []inventoryItem, errs error) {
	listers := []func() ([]usageapi.StoredItem, error){m.listWritableLayers, m.listLogs}
	for _, store := range m.stores {
		listers = append(listers, store.ListStoredItems)
	}
	podsByDigest := indexPodsByDigest(snapshots)
	for _, list := range listers {
		storedItems, err := list()
		errs = errors.Join(errs, err)
		for _, stored := range storedItems {
			users := podsByDigest[stored.Digest]
			if len(stored.Owners) == 0 {
				stored.Owners = users
			}
			stored.Owners = slices.Compact(slices.Sorted(slices.Values(stored.Owners)))
			isInUse := slices.ContainsFunc(stored.Owners, func(owner pod.Name) bool { return slices.Contains(users, owner) })
			items = append(items, inventoryItem{StoredItem: stored, isInUse: isInUse})
		}
	}
	return items, errs
}

// indexPodsByDigest maps each digest to the pods that run it, are about to run it, or need it for a rollback.
func indexPodsByDigest(snapshots []reconciler.PodSnapshot) map[string][]pod.Name {
	podsByDigest := map[string][]pod.Name{}
	for _, snapshot := range snapshots {
		for _, revision := range snapshot.Record.ListRevisions() {
			for _, digest := range revision.Digests {
				podsByDigest[digest] = append(podsByDigest[digest], snapshot.Status.Name)
			}
		}
	}
	return podsByDigest
}

// listWritableLayers returns one item per container of each run.
func (m *Module) listWritableLayers() (items []usageapi.StoredItem, errs error) {
	runIDs, errs := layout.ListRuns(m.paths.ScratchDir())
	for _, runID := range runIDs {
		runDir := filepath.Join(m.paths.ScratchDir(), runID.String())
		containers, err := fsutil.ListNames(runDir)
		errs = errors.Join(errs, err)
		for _, container := range containers {
			items = append(items, usageapi.StoredItem{
				Kind: usageapi.KindWritableLayer, Name: string(runID.Pod) + "/" + container, Owners: []pod.Name{runID.Pod},
				Paths: []string{filepath.Join(runDir, container)},
			})
		}
	}
	return items, errs
}

func (m *Module) listLogs() (items []usageapi.StoredItem, err error) {
	logsDir := layout.LogsDir(m.paths.StateDir)
	names, err := podlog.ListPods(logsDir)
	for _, name := range names {
		items = append(items, usageapi.StoredItem{
			Kind: usageapi.KindLogs, Name: string(name), Owners: []pod.Name{name}, Paths: []string{filepath.Join(logsDir, string(name))},
		})
	}
	return items, err
}

// markReclaimable sets isReclaimable on the items that a dry run of `berth prune --volumes` lists.
func (m *Module) markReclaimable(ctx context.Context, items []inventoryItem) error {
	if !m.waitForSupervisor(ctx) {
		return errors.New("the supervisor is not responding, so it is unknown what can be pruned")
	}
	result, err := m.deps.Prune(ctx, control.PruneRequest{Images: true, Volumes: true, DryRun: true})
	type itemKey struct {
		kind usageapi.Kind
		name string
	}
	prunedKeys := map[itemKey]bool{}
	for _, pruned := range result.Items {
		prunedKeys[itemKey{usageapi.Kind(pruned.Kind), pruned.Name}] = true
	}
	for i := range items {
		// Several artifacts can have one name.
		items[i].isReclaimable = prunedKeys[itemKey{items[i].Kind, items[i].Name}] && !items[i].isInUse
	}
	if err != nil {
		return fmt.Errorf("list what can be pruned: %w", err)
	}
	return nil
}
