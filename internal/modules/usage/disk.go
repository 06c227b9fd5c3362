package usage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"berth/internal/api/usageapi"
	"berth/internal/platform/fsutil"
	"berth/internal/pod"
	"berth/internal/reconciler"
)

// MeasureDisk walks the items of the pod or application name, or the whole state directory if name is empty. name may also be
// a removed pod that has left data. Items that cannot be listed or measured yield warnings.
func (m *Module) MeasureDisk(ctx context.Context, name pod.Name) (usageapi.DiskReport, error) {
	startTime := time.Now()
	snapshots := m.deps.Pods.List()
	items, listErr := m.listItems(snapshots)
	walk := m.newDiskWalk(items)
	if name == "" {
		otherItems, err := m.listOtherItems(walk)
		items = append(items, otherItems...)
		listErr = errors.Join(listErr, err)
	}
	pruneErr := m.markReclaimable(ctx, items)
	walk.indexPaths(items)
	if name != "" {
		selected := selectPods(snapshots, name)
		items = slices.DeleteFunc(items, func(item inventoryItem) bool { return !isOwnedBy(item, name, selected) })
		if len(items) == 0 && len(selected) == 0 {
			return usageapi.DiskReport{}, pod.NewNotFoundError(name)
		}
	}

	report := usageapi.DiskReport{Time: startTime.UTC(), Warnings: []string{}}
	walkStartTime := time.Now()
	report.Items = walk.measureItems(ctx, items, snapshots)
	report.WalkSeconds = time.Since(walkStartTime).Seconds()
	if err := ctx.Err(); err != nil {
		return report, err
	}
	m.storeImmutableUsage(walk)
	walk.sumItems(&report, items)
	filesystem, filesystemErr := m.ReadFilesystem()
	report.Filesystem = filesystem
	if err := errors.Join(listErr, filesystemErr); err != nil {
		m.scope.RecordFailure(err)
	} else {
		m.scope.RecordSuccess(time.Since(startTime))
	}
	for _, err := range []error{listErr, filesystemErr, pruneErr} {
		if err != nil {
			report.Warnings = append(report.Warnings, err.Error())
		}
	}
	report.Warnings = append(report.Warnings, walk.warnings...)
	return report, nil
}

// ReadFilesystem returns the capacity of the state directory's filesystem. It walks nothing.
func (m *Module) ReadFilesystem() (usageapi.Filesystem, error) {
	space, err := fsutil.GetDiskSpace(m.paths.StateDir)
	return usageapi.Filesystem{
		StateDir: m.paths.StateDir, SizeBytes: space.TotalBytes, FreeBytes: space.FreeBytes,
		InodeCount: space.TotalInodes, FreeInodeCount: space.FreeInodes, ReadOnly: space.ReadOnly,
	}, err
}

// isOwnedBy reports whether one of selected owns item or, if selected is empty, whether the removed pod name does.
func isOwnedBy(item inventoryItem, name pod.Name, selected []reconciler.PodSnapshot) bool {
	if len(selected) == 0 {
		return slices.Contains(item.Owners, name)
	}
	return slices.ContainsFunc(selected, func(snapshot reconciler.PodSnapshot) bool {
		return slices.Contains(item.Owners, snapshot.Status.Name)
	})
}

// listOtherItems returns one item per entry of the state directory. walk omits from it the paths of all other items.
func (m *Module) listOtherItems(walk *diskWalk) (items []inventoryItem, err error) {
	names, err := fsutil.ListNames(m.paths.StateDir)
	for _, name := range names {
		if path := filepath.Join(m.paths.StateDir, name); !walk.meter.IsMountPoint(path) {
			items = append(items, inventoryItem{Kind: usageapi.KindOther, Name: name, Paths: []string{path}})
		}
	}
	return items, err
}

// pathUsage is the state of one path during a diskWalk.
type pathUsage struct {
	fsutil.TreeUsage
	isMeasured, isImmutable bool
	// itemCount is the number of items that have the path, and retainedCount the number of those that are not reclaimable.
	itemCount, retainedCount int
}

// diskWalk measures each path once, however many items have it.
type diskWalk struct {
	meter       *fsutil.UsageMeter
	cachedUsage map[string]fsutil.TreeUsage
	paths       map[string]*pathUsage
	warnings    []string
}

func (m *Module) newDiskWalk(items []inventoryItem) *diskWalk {
	walk := &diskWalk{meter: fsutil.NewUsageMeter(m.paths.StateDir), paths: map[string]*pathUsage{}}
	for _, item := range items {
		for _, path := range item.Paths {
			walk.meter.Exclude(path)
		}
	}
	m.immutableMu.Lock()
	defer m.immutableMu.Unlock()
	walk.cachedUsage = m.immutableUsage
	return walk
}

// storeImmutableUsage replaces the cache with the immutable paths of walk, which drops those that have been deleted.
func (m *Module) storeImmutableUsage(walk *diskWalk) {
	cache := map[string]fsutil.TreeUsage{}
	for path, usage := range walk.paths {
		if usage.isImmutable && usage.isMeasured && !usage.IsIncomplete {
			cache[path] = usage.TreeUsage
		}
	}
	m.immutableMu.Lock()
	defer m.immutableMu.Unlock()
	m.immutableUsage = cache
}

// indexPaths adds the paths of items, which must be all items of the VM, to w.paths.
func (w *diskWalk) indexPaths(items []inventoryItem) {
	for _, item := range items {
		for _, path := range item.Paths {
			usage := w.paths[path]
			if usage == nil {
				cached, isCached := w.cachedUsage[path]
				usage = &pathUsage{TreeUsage: cached, isMeasured: isCached, isImmutable: item.IsImmutable}
				w.paths[path] = usage
			}
			usage.itemCount++
			if !item.isReclaimable {
				usage.retainedCount++
			}
		}
	}
}

// measureItems returns the usage of items, largest first.
func (w *diskWalk) measureItems(ctx context.Context, items []inventoryItem, snapshots []reconciler.PodSnapshot) []usageapi.ItemUsage {
	applicationsByPod := map[pod.Name]pod.Name{}
	for _, snapshot := range snapshots {
		applicationsByPod[snapshot.Status.Name] = snapshot.Status.Application
	}
	results := make([]usageapi.ItemUsage, 0, len(items))
	for _, item := range items {
		result := w.measureItem(ctx, item)
		for _, owner := range item.Owners {
			if application := applicationsByPod[owner]; application != "" && !slices.Contains(result.Applications, application) {
				result.Applications = append(result.Applications, application)
			}
		}
		results = append(results, result)
	}
	slices.SortFunc(results, func(a, b usageapi.ItemUsage) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Kind, b.Kind), strings.Compare(a.Name, b.Name))
	})
	return results
}

func (w *diskWalk) measureItem(ctx context.Context, item inventoryItem) usageapi.ItemUsage {
	result := usageapi.ItemUsage{
		Kind: item.Kind, Name: item.Name, Owners: append([]pod.Name{}, item.Owners...), Digest: item.Digest, Reclaimable: item.isReclaimable,
	}
	if item.Kind != usageapi.KindImage && len(item.Paths) > 0 {
		result.Path = item.Paths[0]
	}
	for _, path := range item.Paths {
		usage := w.measurePath(ctx, path)
		result.Bytes += usage.AllocatedBytes
		result.InodeCount += usage.InodeCount
		if usage.itemCount > 1 {
			result.SharedBytes += usage.AllocatedBytes
		}
	}
	return result
}

func (w *diskWalk) measurePath(ctx context.Context, path string) *pathUsage {
	usage := w.paths[path]
	if usage.isMeasured {
		return usage
	}
	usage.TreeUsage = w.meter.Measure(ctx, path)
	usage.isMeasured = true
	if w.meter.IsMountPoint(path) {
		w.warnings = append(w.warnings, fmt.Sprintf("%s is a mount point, and was not measured", path))
	} else if usage.IsIncomplete {
		w.warnings = append(w.warnings, fmt.Sprintf("%s may be larger: some of its files are unreadable or nested too deeply", path))
	}
	return usage
}

// sumItems sets the totals of report from items, which must have been measured.
func (w *diskWalk) sumItems(report *usageapi.DiskReport, items []inventoryItem) {
	countedPaths := map[string]bool{}
	for _, kind := range usageapi.ListKinds() {
		total := usageapi.KindUsage{Kind: kind}
		for _, item := range items {
			if item.Kind != kind {
				continue
			}
			total.ItemCount++
			for _, path := range item.Paths {
				if !countedPaths[path] {
					countedPaths[path] = true
					w.paths[path].addTo(&total)
				}
			}
		}
		report.Kinds = append(report.Kinds, total)
		report.Bytes += total.Bytes
		if kind == usageapi.KindImage || kind == usageapi.KindArtifact {
			report.PruneBytes += total.ReclaimableBytes
		} else {
			report.PruneVolumesBytes += total.ReclaimableBytes
		}
	}
}

func (u *pathUsage) addTo(total *usageapi.KindUsage) {
	total.Bytes += u.AllocatedBytes
	total.InodeCount += u.InodeCount
	if u.retainedCount == 0 {
		total.ReclaimableBytes += u.AllocatedBytes
	}
}
