package podfield

import (
	"cmp"
	"slices"
	"strings"

	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
	"berth/internal/resource/secret"
)

// MaxGroups is the maximum number of supplemental groups of a pod.
const MaxGroups = 1024

const maxProfileNameLength = 4095

var (
	capabilityNames = []string{
		"ALL", "CHOWN", "DAC_OVERRIDE", "DAC_READ_SEARCH", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID", "SETPCAP", "LINUX_IMMUTABLE",
		"NET_BIND_SERVICE", "NET_BROADCAST", "NET_ADMIN", "NET_RAW", "IPC_LOCK", "IPC_OWNER", "SYS_MODULE", "SYS_RAWIO", "SYS_CHROOT",
		"SYS_PTRACE", "SYS_PACCT", "SYS_ADMIN", "SYS_BOOT", "SYS_NICE", "SYS_RESOURCE", "SYS_TIME", "SYS_TTY_CONFIG", "MKNOD", "LEASE",
		"AUDIT_WRITE", "AUDIT_CONTROL", "SETFCAP", "MAC_OVERRIDE", "MAC_ADMIN", "SYSLOG", "WAKE_ALARM", "BLOCK_SUSPEND", "AUDIT_READ",
		"PERFMON", "BPF", "CHECKPOINT_RESTORE",
	}
	sysctlPattern = yamlnode.NewPattern(`^[a-z0-9][a-z0-9_-]*([./][a-z0-9][a-z0-9_-]*)+$`)
	// AccountNamePattern matches the name of a user or a group.
	AccountNamePattern = yamlnode.NewPattern(`^[A-Za-z_][A-Za-z0-9_.@\\$-]*$`)
	profileNamePattern = yamlnode.NewPattern(`^[^\x00-\x20\x7f]([^\x00-\x1f\x7f]*[^\x00-\x20\x7f])?$`)
)

// ParseCapability returns "ALL", or an uppercase name with the prefix "CAP_".
func ParseCapability(value yamlnode.Value) string {
	name := strings.TrimPrefix(strings.ToUpper(value.Text()), "CAP_")
	switch {
	case name == "ALL":
		return name
	case !slices.Contains(capabilityNames, name):
		value.Errorf("unknown capability %s%s", yamlnode.Quote(value.Text()), yamlnode.FormatSuggestion(name, capabilityNames))
	}
	return "CAP_" + name
}

// ParseSysctlName returns the required name of a sysctl, with dots as separators. It must belong to a namespace of spec's own.
func ParseSysctlName(nameField yamlnode.Value, spec *pod.Spec) string {
	name := nameField.Required().Match(sysctlPattern, "a valid sysctl name")
	// As in sysctl.d(5), if the first separator is a slash, the meanings of "/" and "." are swapped.
	if i := strings.IndexAny(name, "./"); i >= 0 && name[i] == '/' {
		name = strings.NewReplacer("/", ".", ".", "/").Replace(name)
	}
	if !isNamespacedSysctl(name, spec) {
		nameField.Errorf("%s would change the whole VM, since the pod has no namespace of its own for it; set it on the VM", yamlnode.Quote(name))
	}
	return name
}

// isNamespacedSysctl reports whether name belongs to a network or IPC namespace that spec does not share with the host.
func isNamespacedSysctl(name string, spec *pod.Spec) bool {
	hasPrefix := func(prefix string) bool { return strings.HasPrefix(name, prefix) }
	if hasPrefix("net.") {
		return !spec.HostNetwork
	}
	return !spec.HostIPC && (hasPrefix("kernel.shm") || hasPrefix("kernel.msg") || name == "kernel.sem" || hasPrefix("fs.mqueue."))
}

// ValidateProfileName records an error at field unless name can name an AppArmor profile. It returns name.
func ValidateProfileName(field yamlnode.Value, name string) string {
	if len(name) > maxProfileNameLength || !profileNamePattern().MatchString(name) {
		field.Errorf("%s is not the name of an AppArmor profile", yamlnode.Quote(name))
	}
	return name
}

// ParseSecretName returns the required name of a secret in Secret Manager.
func ParseSecretName(value yamlnode.Value) string {
	name := value.Required().Text()
	if err := secret.ValidateName(name); err != nil && name != "" {
		value.Errorf("%v", err)
	}
	return name
}

// SortUnique sorts items in place and removes duplicates.
func SortUnique[T cmp.Ordered](items []T) []T {
	slices.Sort(items)
	return slices.Compact(items)
}
