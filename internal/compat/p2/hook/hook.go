// Package hook runs the VM's lifecycle hooks, with p2's events and environment, for pods of every manifest format.
//
// The hooks of one pod run sequentially in file name order; those of different pods may run concurrently. A hook and its
// children are killed when its timeout expires, its context is canceled or the agent exits. Without hooks, an event costs
// one directory read.
package hook

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"berth/internal/compat/p2/home"
	"berth/internal/platform/executable"
	"berth/internal/platform/fsutil"
	"berth/internal/pod"
)

// Event is a point in a pod's lifecycle at which hooks run.
type Event string

// The values of HOOK_EVENT.
const (
	BeforeInstall   Event = "before_install"
	AfterInstall    Event = "after_install"
	BeforeLaunch    Event = "before_launch"
	AfterLaunch     Event = "after_launch"
	BeforeUninstall Event = "before_uninstall"
	AfterAuthFail   Event = "after_auth_fail"
)

// Options holds the [hooks] settings and the host properties that hooks receive.
type Options struct {
	// Directory may be empty or missing.
	Directory string
	// Required lists the file names of the hooks that must succeed.
	Required []string
	// Timeout applies to each hook separately.
	Timeout time.Duration
	Node    string
	// PodRoot is the parent directory of the pod homes.
	PodRoot string
	Log     *slog.Logger
}

// PodInfo describes the pod for which hooks run.
type PodInfo struct {
	Name pod.Name
	// Manifest is the manifest text as delivered, including any signature.
	Manifest string
	// Spec is nil if the manifest was rejected before it was parsed.
	Spec *pod.Spec
}

// Runner runs hooks. It is safe for concurrent use.
type Runner struct {
	opts  Options
	homes *home.Manager
}

// New returns a Runner. It performs no I/O: the hook directory is read at each event.
func New(opts Options) *Runner {
	return &Runner{opts, home.New(opts.PodRoot)}
}

// Run runs every hook for event, after creating the home of a pod that is being deployed. It returns an error, and skips
// the remaining hooks, only if ctx is done or a required hook does not succeed. Other failures are logged.
func (r *Runner) Run(ctx context.Context, event Event, info PodInfo) error {
	log := r.opts.Log.With("pod", info.Name, "event", event)
	names, err := r.listHooks()
	if err == nil && len(names) > 0 {
		err = r.runHooks(ctx, log, names, event, info)
	}
	switch {
	case err == nil:
		return nil
	case len(r.opts.Required) == 0 && ctx.Err() == nil:
		log.Error("hooks did not run", "error", err)
		return nil
	}
	return fmt.Errorf("%s: %w", event, err)
}

// listHooks returns the sorted names of the executable hooks and of the required hooks, even if those are not executable.
func (r *Runner) listHooks() ([]string, error) {
	files, err := fsutil.ListNames(r.opts.Directory)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, file := range files {
		info, err := os.Stat(filepath.Join(r.opts.Directory, file))
		if slices.Contains(r.opts.Required, file) || err == nil && executable.IsExecutable(info) {
			names = append(names, file)
		}
	}
	for _, name := range r.opts.Required {
		if !slices.Contains(names, name) {
			return nil, fmt.Errorf("required hook %s is not in the hook directory %q", name, r.opts.Directory)
		}
	}
	return names, nil
}

func (r *Runner) runHooks(ctx context.Context, log *slog.Logger, names []string, event Event, info PodInfo) error {
	if info.Spec != nil && event != AfterAuthFail && event != BeforeUninstall {
		if err := r.homes.Create(ctx, info.Name, info.Spec); err != nil {
			return err
		}
	}
	manifest, err := os.CreateTemp("", "berth-manifest-*.yaml")
	if err != nil {
		return err
	}
	defer os.Remove(manifest.Name())
	_, err = manifest.WriteString(info.Manifest)
	if err := errors.Join(err, manifest.Close()); err != nil {
		return err
	}
	env := r.buildEnv(event, info, manifest.Name())
	for _, name := range names {
		log := log.With("hook", name)
		switch err := r.runHook(ctx, log, name, env); {
		case err == nil:
		case ctx.Err() != nil:
			return fmt.Errorf("hook %s: %w", name, ctx.Err())
		case slices.Contains(r.opts.Required, name):
			return fmt.Errorf("required hook %s: %w", name, err)
		default:
			log.Warn("hook failed", "error", err)
		}
	}
	return nil
}

// runHook runs one hook and logs its output. The error excludes the output, because it is published in the pod status and
// the guest attributes.
func (r *Runner) runHook(ctx context.Context, log *slog.Logger, name string, env []string) error {
	path, err := filepath.Abs(filepath.Join(r.opts.Directory, name))
	if err != nil {
		return err
	}
	if info, err := os.Stat(path); err != nil {
		return err
	} else if !executable.IsExecutable(info) {
		return errors.New("file is not executable; " + executable.NotExecutableHint)
	}
	if err := checkWritePermissions(path); err != nil {
		return fmt.Errorf("not run: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, r.opts.Timeout)
	defer cancel()
	out := &outputLogger{log: log}
	defer out.flushLine()
	err = runCommand(ctx, executable.BuildArgv(path), env, out)
	switch {
	case err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded):
		return fmt.Errorf("killed after %v", r.opts.Timeout)
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%w; check its #! line, which must not end with CRLF", err)
	}
	return err
}

func (r *Runner) buildEnv(event Event, info PodInfo, manifest string) []string {
	id := r.homes.GetIdentity(info.Name, info.Spec)
	return append(executable.GetBaseEnv(),
		"HOOK="+filepath.Base(r.opts.Directory),
		"HOOK_EVENT="+string(event),
		"HOOKED_NODE="+r.opts.Node,
		"HOOKED_POD_ID="+id.ID,
		"HOOKED_POD_NAME="+string(info.Name),
		"HOOKED_POD_HOME="+id.Home,
		"HOOKED_POD_MANIFEST="+manifest,
		"HOOKED_CONFIG_PATH="+id.ConfigPath,
		"HOOKED_CONFIG_DIR_PATH="+id.ConfigDir,
		"HOOKED_ENV_PATH="+id.EnvDir,
		"HOOKED_SYSTEM_POD_ROOT="+r.opts.PodRoot,
		"HOOKED_POD_UNIQUE_KEY="+id.UniqueKey,
		"HOOKED_POD_READ_ONLY="+strconv.FormatBool(id.ReadOnly),
	)
}
