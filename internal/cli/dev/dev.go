// Package dev implements "berth dev", which runs manifests on this machine with a metadata emulator and a private agent.
package dev

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"berth/internal/cli/cmdutil"
	"berth/internal/metadata"
	"berth/internal/metadata/emulator"
	"berth/internal/platform/fsutil"
	"berth/internal/pod"
	"berth/internal/resource/secret"
	"berth/internal/state/layout"
)

type options struct {
	stateDir      string
	configPath    string
	secretsPath   string
	listenAddress string
	verbose       bool
	project       cmdutil.ProjectFlags
	// secretVersionsDir has the secrets of the Compose projects.
	secretVersionsDir string
}

// NewCommand returns the dev command.
func NewCommand() *cobra.Command {
	var opts options
	cmd := &cobra.Command{
		Use:     "dev [FILE...]",
		GroupID: cmdutil.GroupManifest,
		Short:   "Run manifests on this machine and redeploy them when they are saved",
		Long: `Start a local metadata server and an agent, and set one metadata key per file.
Saving a file updates its key, and deleting the file removes the key. Saving it
again unchanged retries an update that failed. Ctrl-C removes the pods.

The key is inferred as in 'berth validate', unless the file is named after a key,
such as berth-pod-web.yaml. Images require root; artifacts do not.

A Compose project runs as under 'docker compose up', and is redeployed when any of
its files changes. Its volumes and images last between sessions. Without FILE,
berth dev looks for compose.yaml in this directory and its ancestors.

Other secrets come from the file given with --secrets, never from Secret Manager.
It has SECRET=VALUE and SECRET.KEY=VALUE lines, or a JSON object.`,
		Example: "  sudo berth dev compose.yaml\n  sudo berth dev web.yaml worker.yaml\n  sudo berth dev --secrets secrets.env web.yaml",
		Args: func(cmd *cobra.Command, args []string) error {
			if _, err := opts.project.FindProjectDir(); err == nil && len(args) == 0 {
				return nil
			}
			return opts.project.AcceptFiles(math.MaxInt)(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			paths := opts.project.SelectPaths(args)
			if len(paths) == 0 {
				dir, err := opts.project.FindProjectDir()
				if err != nil {
					return err
				}
				paths = []string{dir}
			}
			// A closed terminal or pipe must also remove the pods.
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGHUP, syscall.SIGPIPE)
			defer stop()
			return runSession(ctx, opts, paths, &console{stdout: cmd.OutOrStdout(), stderr: cmd.ErrOrStderr()})
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&opts.stateDir, "state-dir", "", "store images and volumes in `DIR` (default: per Compose project, or temporary)")
	flags.StringVar(&opts.configPath, "config", "", "the agent's config `FILE` (default: none; this machine's config is not read)")
	flags.StringVar(&opts.secretsPath, "secrets", "", "read secrets from `FILE` (default: no secret exists)")
	flags.StringVar(&opts.listenAddress, "listen", "127.0.0.1:0", "the listen `ADDRESS` of the metadata server")
	flags.BoolVarP(&opts.verbose, "verbose", "v", false, "show the agent's log")
	opts.project.AddFlags(cmd)
	opts.project.IsLocal = true
	return cmd
}

// runSession runs the manifests at paths until ctx is done or the agent exits, and then removes the pods.
func runSession(ctx context.Context, opts options, paths []string, console *console) (err error) {
	opts.secretsPath, err = resolveSecretsFile(opts.secretsPath)
	if err != nil {
		return err
	}
	server, err := startEmulator(opts.listenAddress)
	if err != nil {
		return err
	}
	defer server.Close()
	syncer, err := newFileSyncer(paths, &projectLoader{flags: opts.project}, server, console)
	if err != nil {
		return err
	}
	defer syncer.Close()

	opts.stateDir = cmp.Or(opts.stateDir, selectProjectStateDir(syncer.files))
	isTemporary := opts.stateDir == ""
	opts.stateDir, err = prepareStateDir(ctx, opts.stateDir)
	if err != nil {
		return err
	}
	var cleanupErr error
	defer func() {
		if cleanupErr != nil {
			err = fmt.Errorf("%w\npods may still be running; to remove them, run berth dev --state-dir=%s again and stop it", err, opts.stateDir)
		} else if isTemporary {
			err = errors.Join(err, fsutil.RemoveAll(opts.stateDir))
		}
	}()
	if opts.secretVersionsDir, err = publishSecrets(&syncer.loader.secrets, opts.stateDir); err != nil {
		return err
	}
	tailer, err := startLogTailer(layout.LogsDir(opts.stateDir), console)
	if err != nil {
		return err
	}
	defer tailer.Close()
	cleanupCtx, cancelCleanup := newCleanupContext(ctx, console)
	defer cancelCleanup()
	agent, err := startAgent(opts, server.Addr())
	if err != nil {
		return err
	}
	console.printNotice("metadata server at %s, state in %s", server.Addr(), opts.stateDir)

	err = cmdutil.IgnoreInterrupt(ctx, watchSession(ctx, agent, syncer, console))

	agent.stopDependentPods(cleanupCtx, console)
	syncer.deleteAllKeys()
	cleanupErr = agent.removePodsAndStop(cleanupCtx, console)
	if cleanupErr == nil {
		cleanupErr = removeRunDir(cleanupCtx, opts.stateDir)
	}
	return errors.Join(err, cleanupErr)
}

// watchSession redeploys changed files and prints the changes of the pods' status, until ctx is done or the agent exits.
func watchSession(ctx context.Context, agent *agentProcess, syncer *fileSyncer, console *console) error {
	var startRequests sync.WaitGroup
	defer startRequests.Wait()
	var startOnce sync.Once
	group, ctx := errgroup.WithContext(ctx)
	syncer.onResave = func(name pod.Name) { retryPod(ctx, agent.client, name, console) }
	group.Go(func() error { return syncer.watchFiles(ctx) })
	group.Go(func() error {
		return agent.watchStatus(ctx, func(report pod.Report) error {
			if len(report.Pods) > 0 {
				startOnce.Do(func() { agent.startStoppedPods(ctx, report, &startRequests) })
			}
			console.printStatusChanges(report)
			return nil
		})
	})
	return group.Wait()
}

// publishSecrets makes store write to the in-memory run directory of stateDir, and returns the directory of its files.
func publishSecrets(store *secretStore, stateDir string) (string, error) {
	paths, err := layout.New(stateDir)
	if err != nil {
		return "", err
	}
	dir := filepath.Join(paths.RunDir, "dev-secrets")
	return dir, store.publishVersions(dir)
}

// resolveSecretsFile validates the file at path, which may be empty, and returns its absolute path.
func resolveSecretsFile(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	if err := secret.ValidateLocalFile(path); err != nil {
		return "", err
	}
	return filepath.Abs(path)
}

// startEmulator starts a metadata server for a VM that has guest attributes and no service account.
func startEmulator(address string) (*emulator.Server, error) {
	server, err := emulator.Start(address)
	if err != nil {
		return nil, err
	}
	machine := emulator.DefaultMachine()
	machine.Token = "" // Google's services would reject a fake token.
	server.SetMachine(machine)
	if err := server.SetInstanceAttribute(metadata.KeyGuestAttributes, "TRUE"); err != nil {
		return nil, errors.Join(err, server.Close())
	}
	return server, nil
}

// newCleanupContext returns the context for removing the pods, which the third interrupt cancels. Users often press Ctrl-C
// a second time while a pod is stopping, and that must not leave the pod running unnoticed.
func newCleanupContext(ctx context.Context, console *console) (context.Context, context.CancelFunc) {
	const maxInterrupts = 3
	cleanupCtx, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	interrupts := make(chan os.Signal, maxInterrupts)
	signal.Notify(interrupts, os.Interrupt)
	go func() {
		for count := 1; count <= maxInterrupts; count++ {
			select {
			case <-interrupts:
			case <-cleanupCtx.Done():
				return
			}
			if count == maxInterrupts-1 {
				console.printNotice("waiting for the pods' grace period; press Ctrl-C again to exit without waiting")
			}
		}
		cancel(errors.New("pod removal was interrupted"))
	}()
	return cleanupCtx, func() {
		signal.Stop(interrupts)
		cancel(nil)
	}
}
