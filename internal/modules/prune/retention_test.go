package prune

import (
	"context"
	"slices"
	"testing"
	"time"

	"berth/internal/api/control"
	"berth/internal/manager"
	"berth/internal/pod"
	"berth/internal/reconciler"
	"berth/test/testutil"
)

// fakeStore holds digests of size 1, least recently used first.
type fakeStore struct {
	digests      []string
	exceedsLimit func() bool
	passCount    int
}

func (s *fakeStore) ExceedsLimits() (bool, error) { return s.exceedsLimit(), nil }

func (s *fakeStore) PruneToLimits(_ context.Context, listInUse func() []string, _ func(string, int64)) error {
	s.passCount++
	for _, digest := range slices.Clone(s.digests) {
		if s.exceedsLimit() && !slices.Contains(listInUse(), digest) {
			s.deleteDigest(digest)
		}
	}
	return nil
}

func (s *fakeStore) PruneUnused(_ context.Context, listInUse func() []string, dryRun bool) (items []control.PruneItem, err error) {
	for _, digest := range slices.Clone(s.digests) {
		if slices.Contains(listInUse(), digest) {
			continue
		}
		items = append(items, control.PruneItem{Name: digest})
		if !dryRun {
			s.deleteDigest(digest)
		}
	}
	return items, nil
}

func (s *fakeStore) deleteDigest(digest string) {
	s.digests = slices.DeleteFunc(s.digests, func(stored string) bool { return stored == digest })
}

func newEntry(unixSeconds int64, digests ...string) pod.HistoryEntry {
	entry := pod.HistoryEntry{Time: time.Unix(unixSeconds, 0)}
	for _, digest := range digests {
		entry.Images = append(entry.Images, pod.HistoryImage{Digest: digest})
	}
	return entry
}

// newTestModule returns a module with two stores on one disk, and the number of digests on that disk. The order of last
// use is the reverse of the order in which the digests should be deleted.
func newTestModule() (m *Module, images, artifacts *fakeStore, countDigests func() int) {
	m = New(manager.New(manager.Options{}), true, Dependencies{
		Pods: reconciler.NewSnapshots(), ListDigests: func() []string { return []string{"running"} },
		WaitForSupervisor: func(context.Context) error { return nil },
	})
	m.listHistories = func() [][]pod.HistoryEntry {
		return [][]pod.HistoryEntry{
			{newEntry(1, "running"), newEntry(2, "oldest"), newEntry(4, "newest")},
			{newEntry(3, "middle")},
		}
	}
	images = &fakeStore{digests: []string{"running", "newest", "oldest", "unlisted image"}}
	artifacts = &fakeStore{digests: []string{"middle", "unlisted artifact"}}
	m.AddContentStore(images)
	m.AddContentStore(artifacts)
	return m, images, artifacts, func() int { return len(images.digests) + len(artifacts.digests) }
}

// expectedByCapacity maps the number of digests that fit on the disk to those that remain.
var expectedByCapacity = map[int][]string{
	6: {"running", "newest", "oldest", "unlisted image", "middle", "unlisted artifact"},
	4: {"running", "newest", "oldest", "middle"},
	3: {"running", "newest", "middle"},
	2: {"running", "newest"},
	0: {"running"},
}

func TestPruneToLimits_DeletesOldestHistoryLast(t *testing.T) {
	for capacity, expected := range expectedByCapacity {
		m, images, artifacts, countDigests := newTestModule()
		images.exceedsLimit = func() bool { return countDigests() > capacity }
		artifacts.exceedsLimit = images.exceedsLimit
		testutil.RequireNoError(t, m.pruneToLimits(t.Context()))
		testutil.AssertDeepEqual(t, slices.Concat(images.digests, artifacts.digests), expected)

		images.passCount = 0
		testutil.RequireNoError(t, m.pruneToLimits(t.Context()))
		testutil.AssertEqual(t, "passes with nothing to delete", images.passCount, 1)
	}
}

func TestReclaimDiskSpace_DeletesOldestHistoryLast(t *testing.T) {
	for capacity, expected := range expectedByCapacity {
		m, images, artifacts, countDigests := newTestModule()
		m.ReclaimDiskSpace(t.Context(), func() bool { return countDigests() <= capacity })
		testutil.AssertDeepEqual(t, slices.Concat(images.digests, artifacts.digests), expected)
	}
}

func TestPrune_DeletesHistory(t *testing.T) {
	m, images, artifacts, _ := newTestModule()
	testutil.MustGet(m.Prune(t.Context(), control.PruneRequest{Images: true}))
	testutil.AssertDeepEqual(t, slices.Concat(images.digests, artifacts.digests), []string{"running"})
}

func TestOrderByRetention(t *testing.T) {
	actual := orderByRetention([][]pod.HistoryEntry{
		{newEntry(10, "redeployed"), newEntry(30, "before clock step"), newEntry(5, "after clock step"), newEntry(40, "redeployed")},
		{newEntry(20, "other pod")},
	})
	testutil.AssertDeepEqual(t, actual, retainedDigests{"other pod", "before clock step", "after clock step", "redeployed"})
}
