package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"sync"

	"berth/internal/api/control"
	"berth/internal/platform/process"
	"berth/internal/pod"
)

// fakeBackend is a control.Backend whose status document is set by a test script.
type fakeBackend struct {
	mu      sync.Mutex
	report  pod.Report
	changed chan struct{}
	// history is that of every pod.
	history []pod.HistoryEntry
	usage   fakeUsage
}

func (b *fakeBackend) setReport(report pod.Report) {
	b.mu.Lock()
	defer b.mu.Unlock()
	close(b.changed)
	b.changed = make(chan struct{})
	b.report = report
}

func (b *fakeBackend) Report() pod.Report {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.report
}

func (b *fakeBackend) Changed() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.changed
}

func (b *fakeBackend) updateStatus(name pod.Name, update func(*pod.Status)) error {
	report := b.Report()
	report.Pods = slices.Clone(report.Pods)
	for i := range report.Pods {
		if report.Pods[i].Name == name {
			update(&report.Pods[i])
			b.setReport(report)
			return nil
		}
	}
	return pod.ErrNotFound
}

func (b *fakeBackend) Stop(_ context.Context, name pod.Name) error {
	return b.updateStatus(name, func(status *pod.Status) { status.Phase = pod.PhaseStopped })
}

func (b *fakeBackend) Start(_ context.Context, name pod.Name) error {
	return b.updateStatus(name, func(status *pod.Status) { status.Phase = pod.PhaseRunning })
}

func (b *fakeBackend) Restart(_ context.Context, name pod.Name) error {
	return b.updateStatus(name, func(status *pod.Status) { status.RunNumber++ })
}

func (b *fakeBackend) WaitForSupervisor(context.Context) error { return nil }

// Flush never completes for the pod "undelivered".
func (*fakeBackend) Flush(ctx context.Context, name pod.Name) error {
	if name == "undelivered" {
		<-ctx.Done()
	}
	return ctx.Err()
}

func (b *fakeBackend) Wait(ctx context.Context, name pod.Name) (int, error) {
	for {
		changed := b.Changed()
		status, found := b.Report().FindPod(name)
		if !found {
			return 0, pod.ErrNotFound
		}
		if status.Phase == pod.PhaseSucceeded {
			return 0, nil
		}
		if status.Phase == pod.PhaseFailed {
			return *status.Containers[0].ExitCode, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}

// Prune echoes req in the name of the volume item. For the pod "busy" it returns an error together with the result.
func (b *fakeBackend) Prune(_ context.Context, req control.PruneRequest) (result control.PruneResult, err error) {
	if req.Images {
		result.Items = append(result.Items, control.PruneItem{Kind: "image", Name: "r.example/app:1", Bytes: 90e6})
	}
	if req.Volumes {
		result.Items = append(result.Items, control.PruneItem{Kind: "volume", Name: fmt.Sprint(req.Pod, " ", req.DryRun), Bytes: 2e9})
	}
	if req.Pod == "busy" {
		err = errors.New("path is a mount point")
	}
	return result, err
}

// Exec returns a host command with the container's name in $CONTAINER. For the container "nobody" it runs as UID 65534.
func (b *fakeBackend) Exec(_ context.Context, req control.ExecRequest) (process.Command, error) {
	if _, found := b.Report().FindPod(req.Pod); !found {
		return process.Command{}, pod.ErrNotFound
	}
	path, err := exec.LookPath(req.Argv[0])
	command := process.Command{
		Argv: append([]string{path}, req.Argv[1:]...),
		Dir:  cmp.Or(req.Overrides.WorkDir, "/usr"),
		Env:  append([]string{"PATH=/usr/bin:/bin", "CONTAINER=" + req.Container, "AS=" + req.Overrides.User}, req.Overrides.Env...),
	}
	if errors.Is(err, exec.ErrNotFound) {
		err = fmt.Errorf("%w: %q", process.ErrCommandNotFound, req.Argv[0])
	}
	if req.Container == "nobody" {
		command.User = &process.User{UID: 65534, GID: 65534, Groups: []uint32{7}}
	}
	return command, err
}

// OpenSession describes every pod as an artifact whose working directory is the value of --container.
func (b *fakeBackend) OpenSession(_ context.Context, name pod.Name, req control.SessionRequest) (control.Session, error) {
	if _, found := b.Report().FindPod(name); !found {
		return control.Session{}, pod.ErrNotFound
	}
	if req.Debug != nil {
		return control.Session{}, fmt.Errorf("debug request: %s %+v", req.Container, *req.Debug)
	}
	return control.Session{Artifact: &control.ArtifactAccess{Dir: req.Container}}, nil
}

func (b *fakeBackend) Pull(context.Context, control.PullRequest) ([]string, error) {
	return nil, errors.ErrUnsupported
}
