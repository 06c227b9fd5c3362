package exec

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"berth/internal/api/control"
	"berth/internal/cli/cmdutil"
	"berth/internal/platform/filecopy"
	"berth/internal/pod"
)

// streamPath is the local path that stands for a tar stream.
const streamPath = "-"

type copyOptions struct {
	agent                     cmdutil.LocalAgent
	container                 string
	preserveOwner, followLink bool

	pod                pod.Name
	podPath, localPath string
	// isUpload is set if the pod is the destination.
	isUpload bool
}

// NewCopyCommand returns the cp command.
func NewCopyCommand() *cobra.Command {
	var opts copyOptions
	cmd := opts.agent.ConfigureCommand(&cobra.Command{
		Use:   "cp POD:PATH PATH | PATH POD:PATH",
		Short: "Copy files from or to a container",
		Long: `Copy a file or a directory between a container and this machine, as docker cp
does. The image needs no shell and no tar. A source that ends in /. copies the
directory's content. The local path - is a tar stream.

A container that is not running has only its image, which is read-only, and its
volumes.`,
		Example: `  berth cp web:/tmp/heap.hprof .
  berth cp -c proxy ./site/. web:/usr/share/nginx/html
  berth cp db:/backup - | gzip > backup.tar.gz`,
		DisableFlagsInUseLine: true,
		ValidArgsFunction:     opts.completePaths,
		Args:                  opts.parseArgs,
		RunE:                  func(cmd *cobra.Command, _ []string) error { return opts.copyFiles(cmd) },
	})
	opts.agent.AddContainerFlag(cmd, &opts.container, containerFlagUsage)
	cmd.Flags().BoolVarP(&opts.preserveOwner, "archive", "a", false, "keep user and group IDs, and setuid and setgid bits")
	cmd.Flags().BoolVarP(&opts.followLink, "follow-link", "L", false, "follow the source if it is a symbolic link")
	return cmd
}

// splitPodPath splits POD:PATH. As in Docker, an argument that is absolute or starts with "." is a local path.
func splitPodPath(arg string) (name, path string, isPodPath bool) {
	name, path, hasColon := strings.Cut(arg, ":")
	return name, path, hasColon && !filepath.IsAbs(arg) && !strings.HasPrefix(arg, ".") && !strings.ContainsAny(name, `/\`)
}

func (o *copyOptions) parseArgs(_ *cobra.Command, args []string) (err error) {
	if len(args) != 2 {
		return errors.New("specify a source and a destination; for example, 'berth cp web:/etc/hosts .'")
	}
	_, _, isDownload := splitPodPath(args[0])
	_, _, o.isUpload = splitPodPath(args[1])
	if isDownload == o.isUpload {
		return errors.New("exactly one argument must be POD:PATH; start a local path that contains a colon with ./")
	}
	podArg, localArg := args[0], args[1]
	if o.isUpload {
		podArg, localArg = localArg, podArg
	}
	name, podPath, _ := splitPodPath(podArg)
	if podPath == "" || localArg == "" {
		return errors.New("a path is empty")
	}
	if o.preserveOwner && runtime.GOOS == "windows" {
		return errors.New("--archive is not supported on Windows")
	}
	o.podPath = podPath
	o.localPath = localArg
	o.pod, err = pod.ParseName(name)
	return err
}

// completePaths offers "POD:" while an argument can still be a pod, and local files otherwise.
func (o *copyOptions) completePaths(cmd *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if _, _, isPodPath := splitPodPath(prefix); isPodPath || len(args) > 1 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	if len(args) == 1 {
		if _, _, isPodPath := splitPodPath(args[0]); isPodPath {
			return nil, cobra.ShellCompDirectiveDefault
		}
	}
	names, _ := o.agent.CompletePodNames(1)(cmd, nil, prefix)
	var matches []cobra.Completion
	for _, name := range names {
		if strings.HasPrefix(name, prefix) {
			matches = append(matches, name+":")
		}
	}
	if len(matches) == 0 {
		return nil, cobra.ShellCompDirectiveDefault
	}
	return matches, cobra.ShellCompDirectiveNoSpace | cobra.ShellCompDirectiveNoFileComp
}

func (o *copyOptions) copyFiles(cmd *cobra.Command) error {
	if o.localPath == streamPath && !o.isUpload && term.IsTerminal(int(os.Stdout.Fd())) {
		return cmdutil.NewUsageError(errors.New("standard output is a terminal; redirect the tar stream to a file or a pipe"))
	}
	session, err := o.agent.Client().OpenSession(cmd.Context(), o.pod, control.SessionRequest{Container: o.container, OwnerPID: os.Getpid()})
	if err != nil {
		return err
	}
	if session.Artifact != nil {
		err = o.copyWithArtifact(cmd, *session.Artifact)
	} else {
		err = o.copyWithContainer(cmd, session)
	}
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	return errors.New(err.Error()) // Wrapping would add the advice to run as root to an error of the pod's user.
}

// copyWithArtifact accesses the host's files as the pod's user, so that the pod's links lead only where the pod itself can go.
func (o *copyOptions) copyWithArtifact(cmd *cobra.Command, artifact control.ArtifactAccess) error {
	if artifact.Dir == "" {
		return fmt.Errorf("pod %s is not started, so its artifact has no working directory; its other files are on this machine", o.pod)
	}
	location := filecopy.Location{Filesystem: filecopy.Host{}, Path: o.podPath}
	if !filepath.IsAbs(o.podPath) {
		location.Path = artifact.Dir + string(filepath.Separator) + o.podPath
	}
	if artifact.User != nil {
		location.WithCredentials = func(action func() error) error { return runAsUser(*artifact.User, action) }
	}
	err := o.transferFiles(cmd, location)
	if errors.Is(err, os.ErrPermission) && artifact.User != nil {
		return fmt.Errorf("%w; an artifact's files are accessed as its user, %d", err, artifact.User.UID)
	}
	return err
}

func (o *copyOptions) transferFiles(cmd *cobra.Command, inPod filecopy.Location) error {
	options := filecopy.Options{PreserveOwner: o.preserveOwner, OnSkip: func(name, reason string) {
		cmdutil.PrintWarnings(cmd, fmt.Sprintf("skipped %q: %s", name, reason))
	}}
	local := filecopy.Location{Filesystem: filecopy.Host{}, Path: o.localPath, FollowLink: o.isUpload && o.followLink}
	inPod.FollowLink = o.isUpload || o.followLink
	switch {
	case o.isUpload && o.localPath == streamPath:
		return filecopy.Extract(cmd.Context(), cmd.InOrStdin(), inPod, options)
	case o.isUpload:
		return filecopy.Copy(cmd.Context(), local, inPod, options)
	case o.localPath == streamPath:
		return filecopy.Archive(cmd.Context(), inPod, cmd.OutOrStdout(), options)
	}
	return filecopy.Copy(cmd.Context(), inPod, local, options)
}
