//go:build linux

package faults

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// fault is one kind of fault. inject returns its detail for the trace, and false if the fault is impossible at present.
type fault struct {
	name string
	// weight is the relative frequency.
	weight int
	isSlow bool
	inject func(s *soak) (detail string, injected bool)
}

func listFaults() []fault {
	return []fault{
		{name: "kill agent", weight: 72, inject: func(s *soak) (string, bool) { return s.killProcesses(true, false) }},
		{name: "fill bytes", weight: 24, inject: func(s *soak) (string, bool) { return "", s.disk.fillBytes() }},
		{name: "crash writer", weight: 24, inject: (*soak).crashWriter},
		{name: "kill supervisor", weight: 72, inject: func(s *soak) (string, bool) { return s.killProcesses(false, true) }},
		{name: "free disk", weight: 80, inject: func(s *soak) (string, bool) { return "", s.disk.freeSpace() }},
		{name: "truncate file", weight: 48, inject: func(s *soak) (string, bool) { return s.damageFile(s.truncateFile) }},
		{name: "delete file", weight: 48, inject: func(s *soak) (string, bool) { return s.damageFile(os.Remove) }},
		{name: "kill both", weight: 36, inject: func(s *soak) (string, bool) { return s.killProcesses(true, true) }},
		{name: "update writer", weight: 12, inject: (*soak).updateWriter},
		{name: "freeze supervisor", weight: 40, inject: (*soak).freezeSupervisor},
		{name: "fill inodes", weight: 12, inject: func(s *soak) (string, bool) { return "", s.disk.fillInodes() }},
		{name: "hang supervisor", weight: 1, isSlow: true, inject: (*soak).hangSupervisor},
	}
}

// injectFault injects each fast kind of fault once, in order, and then random ones.
func (s *soak) injectFault(faultIndex int) {
	faults := listFaults()
	var weighted []fault
	for _, candidate := range faults {
		weighted = append(weighted, slices.Repeat([]fault{candidate}, candidate.weight)...)
	}
	next := weighted[s.rng.IntN(len(weighted))]
	if faultIndex < len(faults) {
		next = faults[faultIndex]
	}
	for ; ; next = weighted[s.rng.IntN(len(weighted))] {
		if next.isSlow && faultIndex < minSlowFaultIndex {
			continue
		}
		if detail, injected := next.inject(s); injected {
			s.faultCounts[next.name]++
			s.recordTrace(fmt.Sprint(faultIndex, " ", next.name, " ", detail))
			return
		}
	}
}

// minSlowFaultIndex keeps slow faults out of the short form of the test.
const minSlowFaultIndex = 50

func (s *soak) killProcesses(killsAgent, killsSupervisor bool) (string, bool) {
	if killsAgent {
		s.KillAgent()
	}
	if killsSupervisor {
		s.KillSupervisor()
	}
	if killsAgent {
		s.StartAgent()
	}
	return "", true
}

// stopSupervisor sends SIGSTOP. The result refers to each process by pidfd, so a later signal cannot reach another one.
func (s *soak) stopSupervisor() (stopped []*os.Process) {
	for _, pid := range s.FindSupervisors() {
		if supervisor, err := os.FindProcess(pid); err == nil && supervisor.Signal(syscall.SIGSTOP) == nil {
			stopped = append(stopped, supervisor)
		}
	}
	return stopped
}

// freezeSupervisor stops the supervisor during the next few faults.
func (s *soak) freezeSupervisor() (string, bool) {
	duration := time.Duration(s.rng.Int64N(int64(20*time.Millisecond) << s.rng.IntN(7)))
	stopped := s.stopSupervisor()
	time.AfterFunc(duration, func() {
		for _, supervisor := range stopped {
			_ = supervisor.Signal(syscall.SIGCONT) // a later fault may have killed it
		}
	})
	return duration.String(), len(stopped) > 0
}

// hangSupervisor stops the supervisor until the agent has replaced it. The bystander's probe makes the agent notice.
func (s *soak) hangSupervisor() (string, bool) {
	var stopped []*os.Process
	s.WaitForCondition("a supervisor", func() bool {
		stopped = s.stopSupervisor()
		return len(stopped) > 0
	})
	s.WaitForCondition("the replacement of the supervisor", func() bool {
		_ = stopped[0].Signal(syscall.SIGSTOP) // an earlier freeze may have ended meanwhile
		return slices.ContainsFunc(s.FindSupervisors(), func(pid int) bool { return pid != stopped[0].Pid })
	})
	// A supervisor that was stopped before it took its lock is superseded without a kill.
	for _, supervisor := range stopped {
		_ = supervisor.Signal(syscall.SIGCONT)
	}
	return "", true
}

func (s *soak) crashWriter() (string, bool) {
	for _, i := range s.rng.Perm(len(s.writers)) {
		if s.writers[i].crashContainer() {
			return string(s.writers[i].name), true
		}
	}
	return "", false
}

func (s *soak) updateWriter() (string, bool) {
	w := s.writers[slices.IndexFunc(s.writers, func(w *writer) bool { return w.isPersistent })]
	w.setManifest(s.VM)
	return string(w.name), true
}

func (s *soak) truncateFile(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	return os.Truncate(path, s.rng.Int64N(max(info.Size(), 1))*s.rng.Int64N(2))
}

// damageFile applies damage to a random state file. It selects the top-level directory first, so that the many log files do not
// crowd out the others.
func (s *soak) damageFile(damage func(path string) error) (string, bool) {
	groups := slices.Concat(s.groupStateFiles(s.StateDir), s.groupStateFiles(s.Layout().RunDir))
	group := groups[s.rng.IntN(len(groups))]
	path := group[s.rng.IntN(len(group))]
	// Berth keeps copies of what it cannot lose. Destroying all of them at once restarts that pod, as documented.
	copySet := strings.TrimSuffix(filepath.Base(path), ".bak")
	if previous, found := s.damagedPaths[copySet]; found && previous != path && isStillDamaged(previous) {
		return "", false
	}
	if damage(path) != nil {
		return "", false
	}
	s.damagedPaths[copySet] = path
	return path, true
}

func isStillDamaged(path string) bool {
	_, dirErr := os.Stat(filepath.Dir(path))
	content, _ := os.ReadFile(path) // a deleted file is not valid JSON either
	return dirErr == nil && filepath.Ext(strings.TrimSuffix(path, ".bak")) == ".json" && !json.Valid(content)
}

// groupStateFiles returns Berth's own regular files below root, in one list per entry of root.
func (s *soak) groupStateFiles(root string) (groups [][]string) {
	entries, err := os.ReadDir(root)
	s.RequireNoError(err)
	for _, top := range entries {
		var files []string
		_ = filepath.WalkDir(filepath.Join(root, top.Name()), func(path string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil: // Berth has deleted it
			case entry.IsDir() && s.isExemptDir(path):
				return fs.SkipDir
			case entry.Type().IsRegular() && entry.Name() != journalName && entry.Name() != "log":
				files = append(files, path)
			}
			return nil
		})
		if len(files) > 0 {
			groups = append(groups, files)
		}
	}
	return groups
}

// isExemptDir selects the directories that hold the files of pods and not Berth's state. It also selects the settings of a
// container that must not be recreated, because recreating it is the repair for those.
func (s *soak) isExemptDir(path string) bool {
	paths := s.Layout()
	parent := filepath.Dir(path)
	if path == paths.ScratchDir() || filepath.Dir(parent) == paths.ImagesDir() || parent == paths.ArtifactsDir() {
		return true
	}
	if parent != paths.BundlesDir() && parent != paths.RuntimeDir() {
		return false
	}
	return !slices.ContainsFunc(s.pods, func(p *testPod) bool {
		return p.url != "" && strings.HasPrefix(filepath.Base(path), string(p.name)+".")
	})
}
