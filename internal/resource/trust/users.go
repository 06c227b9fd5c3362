package trust

import (
	"fmt"
	"slices"
	"strconv"

	"berth/internal/platform/account"
	"berth/internal/pod"
)

const (
	rootUser              = "root"
	firstUnprivilegedPort = 1024
)

// listPodUsers returns the user names and decimal UIDs that spec runs as.
func listPodUsers(spec *pod.Spec) []string {
	var names []string
	if spec.Home != nil {
		names = append(names, spec.Home.RunAs)
	}
	for i := range spec.Containers {
		security := spec.Containers[i].Security
		if security.HostUser != "" {
			names = append(names, security.HostUser)
		}
		if security.UID != nil {
			names = append(names, strconv.FormatUint(uint64(*security.UID), 10))
		}
	}
	return names
}

// findRootRequirement describes the first setting in spec that exceeds the privileges of an ordinary user, or returns "".
func findRootRequirement(spec *pod.Spec) string {
	switch {
	case len(spec.Containers) == 0 && spec.Home == nil:
		return "it names no user"
	case spec.HostPID || spec.HostIPC:
		return "it shares the host's processes or IPC"
	case len(spec.Sysctls) > 0:
		return "it sets sysctls"
	case spec.Compat.OpenFirewall:
		return "it opens the host's firewall"
	}
	for _, v := range spec.Volumes {
		if private := v.Files != nil || v.EmptyDir != nil && !v.EmptyDir.MountAtKonletPath; !private {
			return fmt.Sprintf("volume %q uses host storage", v.Name)
		}
	}
	for i := range spec.Containers {
		if reason := findContainerRootRequirement(spec, &spec.Containers[i]); reason != "" {
			return fmt.Sprintf("container %q %s", spec.Containers[i].Name, reason)
		}
	}
	return ""
}

func findContainerRootRequirement(spec *pod.Spec, container *pod.Container) string {
	security := container.Security
	switch {
	case !account.CanSwitchUser():
		return "would run as Berth's own user, because Berth cannot switch users on Windows or without root"
	case security.UserName != "":
		return "names a user of its image, which may have uid 0"
	case security.HostUser == "" && security.UID == nil:
		return "names no user"
	case security.UID != nil && *security.UID == 0:
		return "runs as uid 0"
	case security.Privileged:
		return "is privileged"
	case len(security.AddCaps) > 0:
		return "adds capabilities"
	case security.SeccompUnconfined || security.SeccompProfile != "" || security.AppArmorProfile != "":
		return "changes its seccomp or AppArmor profile"
	case len(container.Devices) > 0 || len(container.HostDevices) > 0:
		return "uses devices"
	case container.Limits.OOMScoreAdjustment != nil && *container.Limits.OOMScoreAdjustment < 0:
		return "lowers its OOM score"
	case slices.ContainsFunc(container.Limits.Ulimits, isPrivilegedUlimit):
		return "sets the ulimit memlock, nice or rtprio"
	case slices.ContainsFunc(container.Ports, func(p pod.Port) bool { return p.HostPort > 0 && p.HostPort < firstUnprivilegedPort }):
		return "publishes a port below 1024"
	case container.Artifact != nil && (security.GID != nil || len(security.Groups) > 0 || spec.FSGroup != nil):
		return "sets its own groups on the host"
	case container.Artifact == nil && !security.NoNewPrivileges:
		// The image can contain a setuid program.
		return "does not set allowPrivilegeEscalation: false"
	}
	return ""
}

// isPrivilegedUlimit reports whether limit stands in for a capability: CAP_IPC_LOCK or CAP_SYS_NICE.
func isPrivilegedUlimit(limit pod.Ulimit) bool {
	return limit.Hard != 0 && slices.Contains([]string{"memlock", "nice", "rtprio"}, limit.Name)
}
