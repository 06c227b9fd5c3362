package oci

import (
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"

	"berth/internal/platform/errdefs"
	"berth/internal/pod"
)

// Docker's defaults, as space-separated lists.
const (
	defaultCapabilities = "CAP_CHOWN CAP_DAC_OVERRIDE CAP_FSETID CAP_FOWNER CAP_MKNOD CAP_NET_RAW CAP_SETGID CAP_SETUID " +
		"CAP_SETFCAP CAP_SETPCAP CAP_NET_BIND_SERVICE CAP_SYS_CHROOT CAP_KILL CAP_AUDIT_WRITE"
	defaultMaskedPaths = "/proc/acpi /proc/asound /proc/interrupts /proc/kcore /proc/keys /proc/latency_stats /proc/sched_debug " +
		"/proc/scsi /proc/timer_list /proc/timer_stats /sys/firmware /sys/devices/virtual/powercap"
	defaultReadOnlyPaths = "/proc/bus /proc/fs /proc/irq /proc/sys /proc/sysrq-trigger"
)

// allCapabilities in AddCaps or DropCaps stands for every capability.
const allCapabilities = "ALL"

// applySecurityContext sets the capabilities, the masked and read-only paths and the seccomp filter in config.
func (c *Container) applySecurityContext(config *specs.Spec, host hostFeatures) error {
	security := c.Spec.Security
	capabilities, err := resolveCapabilities(security, host.capabilities)
	if err != nil {
		return err
	}
	config.Process.Capabilities = &specs.LinuxCapabilities{Bounding: capabilities, Effective: capabilities, Permitted: capabilities}
	if security.Privileged {
		return nil
	}
	config.Linux.MaskedPaths = strings.Fields(defaultMaskedPaths)
	config.Linux.ReadonlyPaths = strings.Fields(defaultReadOnlyPaths)
	if c.needsWritableSysfs() && !slices.ContainsFunc(c.Binds, func(bind Bind) bool { return bind.Destination == "/sys" }) {
		config.Linux.ReadonlyPaths = append(config.Linux.ReadonlyPaths, "/sys")
	}
	// The rules of a seccomp profile depend on the capabilities in config.
	switch {
	case security.SeccompUnconfined:
	case security.SeccompProfile != "":
		config.Linux.Seccomp, err = c.loadSeccompProfile(config)
	default:
		config.Linux.Seccomp, err = seccomp.GetDefaultProfile(config)
	}
	return err
}

func (c *Container) loadSeccompProfile(config *specs.Spec) (*specs.LinuxSeccomp, error) {
	name := c.Spec.Security.SeccompProfile
	content, err := fs.ReadFile(os.DirFS(c.SeccompDir), name)
	if err != nil {
		return nil, fmt.Errorf("seccomp profile in %s: %w", c.SeccompDir, err)
	}
	profile, err := seccomp.LoadProfile(string(content), config)
	if err != nil {
		return nil, fmt.Errorf("seccomp profile %s: %w", name, err)
	}
	if profile == nil {
		return nil, fmt.Errorf("seccomp profile %s: defaultAction is missing", name)
	}
	return profile, nil
}

// resolveCapabilities follows Kubernetes: it applies ALL before individual names, and a drop overrides an add.
func resolveCapabilities(security pod.Security, available []string) ([]string, error) {
	if security.Privileged {
		return available, nil
	}
	result := slices.DeleteFunc(strings.Fields(defaultCapabilities), func(name string) bool { return !slices.Contains(available, name) })
	if slices.Contains(security.AddCaps, allCapabilities) {
		result = slices.Clone(available)
	}
	if slices.Contains(security.DropCaps, allCapabilities) {
		result = []string{}
	}
	for _, name := range security.AddCaps {
		switch {
		case name == allCapabilities || slices.Contains(result, name):
		case slices.Contains(available, name):
			result = append(result, name)
		default:
			return nil, errdefs.Permanent(fmt.Errorf("capability %s is not available on this machine", name))
		}
	}
	return slices.DeleteFunc(result, func(name string) bool { return slices.Contains(security.DropCaps, name) }), nil
}
