package run

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"berth/internal/pod"
)

// gcloudFlags are the container flags of gcloud compute instances create-with-container.
type gcloudFlags struct {
	image, command, envFile, restartPolicy string
	args, env, hostPaths, tmpfs, disks     []string
	privileged, stdin, tty                 bool
}

func (f *gcloudFlags) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&f.image, "container-image", "", "run `IMAGE` on the VM's network, as gcloud's flag of this name does")
	flags.StringVar(&f.command, "container-command", "", "run `PROGRAM` instead of the image's ENTRYPOINT and CMD")
	flags.StringArrayVar(&f.args, "container-arg", nil, "append the argument `ARG`")
	flags.StringArrayVar(&f.env, "container-env", nil, "set the variables `NAME=VALUE,...`")
	flags.StringVar(&f.envFile, "container-env-file", "", "read variables from this local `FILE`")
	flags.StringVar(&f.restartPolicy, "container-restart-policy", "", "the restart `POLICY`: always (the default), on-failure or never")
	flags.StringArrayVar(&f.hostPaths, "container-mount-host-path", nil, "add a `MOUNT`, as host-path=PATH,mount-path=PATH[,mode=ro]")
	flags.StringArrayVar(&f.tmpfs, "container-mount-tmpfs", nil, "add a tmpfs `MOUNT`, as mount-path=PATH")
	flags.StringArrayVar(&f.disks, "container-mount-disk", nil,
		"add the `MOUNT` of an attached disk, as name=DEVICE_NAME,mount-path=PATH[,mode=ro][,partition=N]; a blank disk is formatted")
	addNegatableFlag(flags, &f.privileged, "container-privileged", "the same as --privileged")
	addNegatableFlag(flags, &f.stdin, "container-stdin", "the same as --interactive")
	addNegatableFlag(flags, &f.tty, "container-tty", "the same as --tty")
}

// addNegatableFlag adds --NAME and a hidden --no-NAME.
func addNegatableFlag(flags *pflag.FlagSet, target *bool, name, usage string) {
	flags.BoolVar(target, name, false, usage)
	negation := flags.VarPF(flags.Lookup(name).Value, "no-"+name, "", "")
	negation.NoOptDefVal = "false"
	negation.Hidden = true
}

// applyTo adds to what Docker's flags have set. It is an error if both set the same thing.
func (f *gcloudFlags) applyTo(b *podBuilder) error {
	container := &b.container
	switch {
	case f.command != "" && container.Command != nil:
		return errors.New("--container-command cannot be combined with --entrypoint")
	case f.restartPolicy != "" && b.spec.RestartPolicy != "":
		return errors.New("--container-restart-policy cannot be combined with --restart")
	case f.command != "":
		container.Command = []text{b.escapeReferences(f.command)}
	}
	b.appendArgs(f.args)
	container.Stdin = container.Stdin || f.stdin
	container.TTY = container.TTY || f.tty
	container.SecurityContext.Privileged = container.SecurityContext.Privileged || f.privileged
	return errors.Join(
		applyIfSet("container-restart-policy", f.restartPolicy, b.setGcloudRestartPolicy),
		applyIfSet("container-env-file", f.envFile, b.readGcloudEnvFile),
		b.setGcloudVariables(f.env),
		applyEach("container-mount-host-path", f.hostPaths, b.addGcloudMount(convertHostPathFields, "host-path", "mode")),
		applyEach("container-mount-tmpfs", f.tmpfs, b.addGcloudMount(convertTmpfsFields)),
		applyEach("container-mount-disk", f.disks, b.addGcloudMount(convertDiskFields, "name", "partition", "mode")),
	)
}

func (b *podBuilder) setGcloudRestartPolicy(name string) error {
	policies := map[string]pod.RestartPolicy{"always": pod.RestartAlways, "on-failure": pod.RestartOnFailure, "never": pod.RestartNever}
	b.spec.RestartPolicy = string(policies[strings.ToLower(name)])
	if b.spec.RestartPolicy == "" {
		return errors.New("expected always, on-failure or never")
	}
	return nil
}

// readGcloudEnvFile reads Docker's format, except that gcloud trims each line and copies no variable from the shell.
func (b *podBuilder) readGcloudEnvFile(path string) error {
	hasKeyWithoutValue := false
	entries, err := readKeyValueFile(path, func(string) (string, bool) {
		hasKeyWithoutValue = true
		return "", false
	})
	if hasKeyWithoutValue {
		return errors.New("a line is not NAME=VALUE")
	}
	for i := range entries {
		entries[i] = strings.TrimSpace(entries[i])
	}
	return errors.Join(err, b.setVariables(entries))
}

func (b *podBuilder) setGcloudVariables(lists []string) error {
	for _, list := range lists {
		variables, err := parseDictionary(list)
		if err != nil {
			return fmt.Errorf("--container-env: %w", err)
		}
		for _, name := range slices.Sorted(maps.Keys(variables)) {
			b.setLiteralVariable(name, variables[name])
		}
	}
	return nil
}

// parseDictionary parses gcloud's KEY=VALUE,KEY=VALUE. The prefix ^DELIMITER^ replaces the comma.
func parseDictionary(list string) (map[string]string, error) {
	delimiter := ","
	if remainder, hasCaret := strings.CutPrefix(list, "^"); hasCaret {
		if custom, items, ok := strings.Cut(remainder, "^"); ok && custom != "" {
			delimiter = custom
			list = items
		}
	}
	entries := map[string]string{}
	for i, item := range strings.Split(strings.TrimSuffix(list, delimiter), delimiter) {
		key, value, ok := strings.Cut(item, "=")
		if !ok || key == "" {
			return nil, fmt.Errorf("item %d is not KEY=VALUE; if a value has a comma, choose another delimiter, as in ^@^A=x,y@B=z", i+1)
		}
		entries[key] = value
	}
	return entries, nil
}

// addGcloudMount returns the handler of a flag that has mount-path and otherKeys.
func (b *podBuilder) addGcloudMount(convertFields func(map[string]string) (volume, error), otherKeys ...string) func(string) error {
	validKeys := append([]string{"mount-path"}, otherKeys...)
	return func(spec string) error {
		fields, err := parseDictionary(spec)
		if err != nil {
			return err
		}
		for _, key := range slices.Sorted(maps.Keys(fields)) {
			if !slices.Contains(validKeys, key) {
				return fmt.Errorf("unknown key %q; the keys are %s", key, strings.Join(validKeys, ", "))
			}
		}
		mode, hasMode := fields["mode"]
		switch {
		case fields["mount-path"] == "":
			return errors.New("mount-path is required")
		case hasMode && mode != "ro" && mode != "rw":
			return errors.New("mode must be ro or rw")
		}
		source, err := convertFields(fields)
		if err != nil {
			return err
		}
		_, err = b.addMount(source, volumeMount{MountPath: text(fields["mount-path"]), ReadOnly: mode == "ro"})
		return err
	}
}

func convertHostPathFields(fields map[string]string) (volume, error) {
	return newHostPathVolume(fields["host-path"], pod.HostPathAny)
}

func convertTmpfsFields(map[string]string) (volume, error) {
	return volume{EmptyDir: emptyDirSource{Medium: "Memory"}}, nil
}

func convertDiskFields(fields map[string]string) (volume, error) {
	disk := diskSource{PDName: text(fields["name"])}
	if disk.PDName == "" {
		return volume{}, errors.New("name is required: the device name with which the disk is attached")
	}
	if value, ok := fields["partition"]; ok {
		partition, err := strconv.ParseUint(value, 10, 8)
		if err != nil {
			return volume{}, errors.New("partition must be a number from 0 to 255")
		}
		disk.Partition = int(partition)
	}
	return volume{Disk: disk}, nil
}
