package run

import (
	"errors"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"berth/internal/intent/manifest/podfield"
)

type securityFlags struct {
	user, pidMode, ipcMode                      string
	privileged, readOnly, usesInit              bool
	groups, addCaps, dropCaps, options, sysctls []string
}

func (f *securityFlags) addFlags(flags *pflag.FlagSet) {
	flags.StringVarP(&f.user, "user", "u", "", "run as `USER[:GROUP]`, each an ID or a name in the image")
	flags.StringArrayVar(&f.groups, "group-add", nil, "add the supplemental `GROUP`, an ID or a name in the image")
	flags.BoolVar(&f.privileged, "privileged", false, "give the container all capabilities and devices")
	flags.BoolVar(&f.readOnly, "read-only", false, "make the container's root filesystem read-only")
	flags.StringArrayVar(&f.addCaps, "cap-add", nil, "add the `CAPABILITY`")
	flags.StringArrayVar(&f.dropCaps, "cap-drop", nil, "drop the `CAPABILITY`")
	flags.StringArrayVar(&f.options, "security-opt", nil, "set the `OPTION` no-new-privileges, seccomp=unconfined or apparmor=PROFILE")
	flags.StringArrayVar(&f.sysctls, "sysctl", nil, "set the namespaced kernel parameter `NAME=VALUE`")
	flags.StringVar(&f.pidMode, "pid", "", "share the VM's PID namespace, with the `MODE` host")
	flags.StringVar(&f.ipcMode, "ipc", "", "the IPC `MODE`: private (the default) or host")
	flags.BoolVar(&f.usesInit, "init", false, "run an init process that reaps orphans")
}

func (f *securityFlags) applyTo(b *podBuilder) error {
	context := &b.container.SecurityContext
	context.Privileged = f.privileged
	context.ReadOnlyRootFilesystem = f.readOnly
	context.Capabilities = capabilities{Add: convertToTexts(f.addCaps), Drop: convertToTexts(f.dropCaps)}
	// The process that holds a shared PID namespace is its init. With --pid host, the VM's init has that role.
	b.spec.ShareProcessNamespace = f.usesInit && f.pidMode != "host"
	return errors.Join(
		applyIfSet("user", f.user, b.setUser),
		applyEach("group-add", f.groups, b.addGroup),
		applyEach("security-opt", f.options, b.setSecurityOption),
		applyEach("sysctl", f.sysctls, b.addSysctl),
		applyIfSet("pid", f.pidMode, b.setPIDMode),
		applyIfSet("ipc", f.ipcMode, b.setIPCMode),
	)
}

// parseID parses a UID or GID. root is the only name whose ID does not depend on the image.
func parseID(value string) (id uint32, isID bool) {
	if value == "root" {
		return 0, true
	}
	number, err := strconv.ParseUint(value, 10, 31)
	return uint32(number), err == nil
}

func (b *podBuilder) setUser(spec string) error {
	user, group, _ := strings.Cut(spec, ":")
	if user == "" {
		return errors.New("expected USER or USER:GROUP")
	}
	b.container.SecurityContext.RunAsUser = account(user)
	b.container.SecurityContext.RunAsGroup = account(group)
	return nil
}

func (b *podBuilder) addGroup(group string) error {
	gid, isID := parseID(group)
	switch {
	case isID:
		b.spec.SecurityContext.SupplementalGroups = append(b.spec.SecurityContext.SupplementalGroups, gid)
	case podfield.IsValidName(strings.TrimPrefix(group, "_")):
		b.appendToAnnotation(podfield.AnnotationGroupNames, ",", group)
	default:
		return errors.New("expected a group's ID or name")
	}
	return nil
}

func (b *podBuilder) addSysctl(entry string) error {
	name, value, _ := strings.Cut(entry, "=")
	if name == "" || value == "" {
		return errors.New("expected NAME=VALUE")
	}
	b.spec.SecurityContext.Sysctls = append(b.spec.SecurityContext.Sysctls, nameValue{Name: text(name), Value: text(value)})
	return nil
}

func (b *podBuilder) setPIDMode(mode string) error {
	if mode != "host" {
		return errors.New("expected host; to share PIDs between containers, put them in one manifest with shareProcessNamespace")
	}
	b.spec.HostPID = true
	return nil
}

func (b *podBuilder) setIPCMode(mode string) error {
	b.spec.HostIPC = mode == "host"
	if mode != "host" && mode != "private" && mode != "shareable" {
		return errors.New("expected private or host; the containers of one manifest share their IPC namespace")
	}
	return nil
}

// setSecurityOption applies KEY=VALUE, or the older KEY:VALUE.
func (b *podBuilder) setSecurityOption(option string) error {
	context := &b.container.SecurityContext
	key, value, hasValue := strings.Cut(option, "=")
	if !hasValue {
		key, value, hasValue = strings.Cut(option, ":")
	}
	switch {
	case key == "no-new-privileges" && !hasValue:
		context.AllowPrivilegeEscalation = new(false)
	case key == "no-new-privileges":
		isEnabled, err := parseBool(value)
		context.AllowPrivilegeEscalation = new(!isEnabled)
		return err
	case key == "seccomp" && value == "unconfined":
		context.SeccompProfile = profile{Type: "Unconfined"}
	case key == "seccomp" && value == "builtin":
		context.SeccompProfile = profile{Type: "RuntimeDefault"}
	case key == "seccomp":
		return errors.New("put the profile in the VM's [runtime] seccomp_directory, and name it in a manifest's seccompProfile")
	case key == "apparmor" && value == "unconfined":
		context.AppArmorProfile = profile{Type: "Unconfined"}
	case key == "apparmor" && value == "docker-default":
		context.AppArmorProfile = profile{Type: "RuntimeDefault"}
	case key == "apparmor":
		context.AppArmorProfile = profile{Type: "Localhost", LocalhostProfile: text(value)}
	case key == "label" && value == "disable": // Berth sets no SELinux label.
	default:
		return errors.New("expected no-new-privileges, seccomp=unconfined, apparmor=PROFILE or label=disable")
	}
	return nil
}
