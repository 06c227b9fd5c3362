package launcher

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"berth/internal/platform/fsutil"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/state/layout"
)

// digestsFileName is the file in a run's bundle directory that lists the digests of its contents. It protects them from
// pruning while the run is stopping, when the record no longer names the revision.
const digestsFileName = "digests"

// ListRuns returns the numbers of a pod's runs that may hold a resource.
func (l *Launcher) ListRuns(name pod.Name) []int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Keys(l.inventory[name]))
}

// Rescan adds the runs that hold a resource on the host to the inventory, and returns every pod in the inventory.
func (l *Launcher) Rescan() ([]pod.Name, error) {
	ids, err := layout.ListRuns(l.config.Paths.BundlesDir(), l.config.Paths.ScratchDir())
	for _, lister := range selectSteps[RunLister](l.iterateSteps()) {
		stepIDs, stepErr := lister.ListRuns()
		ids = append(ids, stepIDs...)
		err = errors.Join(err, stepErr)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, id := range ids {
		l.setRunLocked(id, l.inventory[id.Pod][id.RunNumber])
	}
	return slices.Collect(maps.Keys(l.inventory)), err
}

// ListDigests returns the digests of the contents of every run that has not been released.
func (l *Launcher) ListDigests() []string {
	ids, _ := layout.ListRuns(l.config.Paths.BundlesDir()) // The records name every run except those that are stopping.
	var digests []string
	for _, id := range ids {
		text, _ := os.ReadFile(filepath.Join(GetBundleDir(l.config.Paths, id), digestsFileName)) // addRun may not have written it yet.
		digests = append(digests, strings.Fields(string(text))...)
	}
	return append(digests, l.supervisor.ListTransferredDigests()...)
}

// addRun adds run to the inventory, and creates its bundle directory and digests file.
func (l *Launcher) addRun(run *Run) error {
	l.mu.Lock()
	l.setRunLocked(run.ID, run.Revision)
	l.mu.Unlock()
	if err := os.MkdirAll(run.BundleDir, 0o700); err != nil {
		return err
	}
	digests := strings.Join(slices.Collect(maps.Values(run.Revision.Digests)), "\n")
	return fsutil.ReplaceFile(filepath.Join(run.BundleDir, digestsFileName), []byte(digests))
}

func (l *Launcher) setRunLocked(id pod.RunID, revision *lifecycle.Revision) {
	if l.inventory[id.Pod] == nil {
		l.inventory[id.Pod] = map[int]*lifecycle.Revision{}
	}
	l.inventory[id.Pod][id.RunNumber] = revision
}

func (l *Launcher) getRunRevision(id pod.RunID) *lifecycle.Revision {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.inventory[id.Pod][id.RunNumber]
}

func (l *Launcher) removeRun(id pod.RunID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.inventory[id.Pod], id.RunNumber)
	if len(l.inventory[id.Pod]) == 0 {
		delete(l.inventory, id.Pod)
	}
}

// GetBundleDir returns the in-memory directory of a run, which holds its container configs and its secrets.
func GetBundleDir(paths layout.Layout, id pod.RunID) string {
	return filepath.Join(paths.BundlesDir(), id.String())
}

func (l *Launcher) getScratchDir(id pod.RunID) string {
	return filepath.Join(l.config.Paths.ScratchDir(), id.String())
}
