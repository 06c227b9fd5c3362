package run

import (
	"errors"
	"fmt"
	"path"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"berth/internal/pod"
)

// dockerFlags are the flags of docker run that Berth can honor, and --secret-env.
type dockerFlags struct {
	set *pflag.FlagSet

	name, entrypoint, workingDir, restart, pull, stopSignal, logDriver string
	stopTimeout                                                        int
	interactive, tty, autoRemove                                       bool
	labels, labelFiles, annotations                                    []string

	env       envFlags
	network   networkFlags
	mounts    mountFlags
	resources resourceFlags
	limits    limitFlags
	security  securityFlags
	health    healthFlags
}

func (f *dockerFlags) addFlags(commandFlags *pflag.FlagSet) {
	flags := pflag.NewFlagSet("docker", pflag.ContinueOnError)
	flags.StringVar(&f.name, "name", "", "the pod's `NAME` (default: the last part of the image's name)")
	flags.StringVar(&f.entrypoint, "entrypoint", "", "run `PROGRAM` instead of the image's ENTRYPOINT and CMD")
	flags.StringVarP(&f.workingDir, "workdir", "w", "", "the working `DIR` in the container")
	flags.StringVar(&f.restart, "restart", "", "the restart `POLICY`: always (the default), unless-stopped, on-failure[:N] or no")
	flags.StringVar(&f.pull, "pull", "", "the pull `POLICY`: always (the default), missing or never")
	flags.StringVar(&f.stopSignal, "stop-signal", "", "the `SIGNAL` that stops the container")
	flags.IntVar(&f.stopTimeout, "stop-timeout", 0, "the `SECONDS` from the stop signal to the kill (default 30)")
	flags.BoolVarP(&f.interactive, "interactive", "i", false, "keep the container's standard input open")
	flags.BoolVarP(&f.tty, "tty", "t", false, "give the container a terminal")
	flags.StringArrayVarP(&f.labels, "label", "l", nil, "set the pod's label `KEY=VALUE`; to select VMs, use --instance-label")
	flags.StringArrayVar(&f.labelFiles, "label-file", nil, "read labels from this local `FILE`")
	flags.StringArrayVar(&f.annotations, "annotation", nil, "set the annotation `KEY=VALUE`, such as berth/auto-update=5m")
	flags.StringVar(&f.logDriver, "log-driver", "", "accepted for the `DRIVER` json-file, local or gcplogs")
	flags.BoolVar(&f.autoRemove, "rm", false, "accepted: a container's writable layer is never kept")
	flags.BoolP("detach", "d", false, "accepted: the container is never attached")
	f.env.addFlags(flags)
	f.network.addFlags(flags)
	f.mounts.addFlags(flags)
	f.resources.addFlags(flags)
	f.limits.addFlags(flags)
	f.security.addFlags(flags)
	f.health.addFlags(flags)
	f.set = flags
	commandFlags.AddFlagSet(flags)
}

// normalizeFlagName maps the aliases that Docker accepts.
func normalizeFlagName(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	switch name {
	case "net":
		return "network"
	case "dns-opt":
		return "dns-option"
	}
	return pflag.NormalizedName(name)
}

func (f *dockerFlags) hasChangedFlag() bool {
	isChanged := false
	f.set.VisitAll(func(flag *pflag.Flag) { isChanged = isChanged || flag.Changed })
	return isChanged
}

func (f *dockerFlags) applyTo(b *podBuilder) error {
	b.container.Stdin = f.interactive
	b.container.TTY = f.tty
	if f.limits.disablesHealthCheck && f.health != (healthFlags{}) {
		return errors.New("--no-healthcheck cannot be combined with a --health-* flag")
	}
	if f.autoRemove && f.restart == "" {
		b.addWarning("the container is restarted when it exits, despite --rm; to run it once, add --restart no")
	}
	return errors.Join(
		f.applyEntrypoint(b),
		f.applyStopTimeout(b),
		f.applyLabels(b),
		applyIfSet("workdir", f.workingDir, b.setWorkingDir),
		applyIfSet("restart", f.restart, b.setRestartPolicy),
		applyIfSet("pull", f.pull, b.setPullPolicy),
		applyIfSet("stop-signal", f.stopSignal, b.setStopSignal),
		applyIfSet("log-driver", f.logDriver, b.checkLogDriver),
		f.env.applyTo(b), f.network.applyTo(b), f.mounts.applyTo(b), f.resources.applyTo(b), f.security.applyTo(b), f.health.applyTo(b),
		f.limits.applyTo(b),
	)
}

func (f *dockerFlags) applyEntrypoint(b *podBuilder) error {
	switch {
	case !f.set.Changed("entrypoint"):
	case f.entrypoint != "":
		b.container.Command = []text{b.escapeReferences(f.entrypoint)}
	case len(b.container.Args) == 0:
		return errors.New("--entrypoint is empty, so a command must follow IMAGE")
	default:
		b.container.Command = b.container.Args
		b.container.Args = nil
	}
	return nil
}

func (f *dockerFlags) applyStopTimeout(b *podBuilder) error {
	if f.stopTimeout < 0 {
		return fmt.Errorf("--stop-timeout %d: a stop cannot be unlimited; give a number of seconds", f.stopTimeout)
	}
	if f.set.Changed("stop-timeout") {
		b.spec.GracePeriodSeconds = &f.stopTimeout
	}
	return nil
}

func (f *dockerFlags) applyLabels(b *podBuilder) error {
	addEntryTo := func(entries map[text]text) func(string) error {
		return func(entry string) error {
			key, value, _ := strings.Cut(entry, "=")
			if key == "" {
				return errors.New("expected KEY=VALUE")
			}
			entries[text(key)] = text(value)
			return nil
		}
	}
	addLabel := addEntryTo(b.metadata.Labels)
	addLabelFile := func(filePath string) error {
		entries, err := readKeyValueFile(filePath, nil)
		return errors.Join(err, applyEach("label", entries, addLabel))
	}
	return errors.Join(
		applyEach("label-file", f.labelFiles, addLabelFile),
		applyEach("label", f.labels, addLabel),
		applyEach("annotation", f.annotations, addEntryTo(b.metadata.Annotations)),
	)
}

func (b *podBuilder) setWorkingDir(dir string) error {
	if !path.IsAbs(dir) {
		return errors.New("must be an absolute path")
	}
	b.container.WorkingDir = text(dir)
	return nil
}

func (b *podBuilder) setRestartPolicy(policy string) error {
	name, count, hasCount := strings.Cut(policy, ":")
	maxRetries, err := strconv.ParseUint(count, 10, 31)
	switch {
	case hasCount && (name != "on-failure" || err != nil):
		return errors.New("only on-failure takes a count, as in on-failure:3")
	case name == "always" || name == "unless-stopped":
		b.spec.RestartPolicy = string(pod.RestartAlways)
	case name == "on-failure":
		b.spec.RestartPolicy = string(pod.RestartOnFailure)
		b.maxRetries = int(maxRetries)
	case name == "no":
		b.spec.RestartPolicy = string(pod.RestartNever)
	default:
		return errors.New("expected always, unless-stopped, on-failure[:N] or no")
	}
	if name == "no" || b.maxRetries > 0 {
		b.addWarning("with --restart %s the pod is a job: it runs once for each manifest and boot, and an update waits until it exits", policy)
	}
	return nil
}

func (b *podBuilder) setPullPolicy(policy string) error {
	switch policy {
	case "always":
	case "missing":
		b.container.ImagePullPolicy = string(pod.PullIfNotPresent)
	case "never":
		b.container.ImagePullPolicy = string(pod.PullNever)
	default:
		return errors.New("expected always, missing or never")
	}
	return nil
}

// setStopSignal accepts a name with or without SIG, or the number that a common signal has on Linux.
func (b *podBuilder) setStopSignal(signal string) error {
	name := strings.TrimPrefix(strings.ToUpper(signal), "SIG")
	if number, err := strconv.Atoi(signal); err == nil {
		name = map[int]string{1: "HUP", 2: "INT", 3: "QUIT", 6: "ABRT", 9: "KILL", 10: "USR1", 12: "USR2", 15: "TERM", 28: "WINCH"}[number]
	}
	if name == "" {
		return errors.New("give the signal's name, such as SIGQUIT")
	}
	b.container.Lifecycle.StopSignal = text("SIG" + name)
	return nil
}

func (b *podBuilder) checkLogDriver(driver string) error {
	switch driver {
	case "json-file", "local":
	case "gcplogs":
		b.addWarning("--log-driver gcplogs changes nothing: output goes to Cloud Logging if the metadata key google-logging-enabled is true")
	default:
		return errors.New(loggingRemedy)
	}
	return nil
}
