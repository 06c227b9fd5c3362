package access

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"

	"berth/internal/api/control"
	"berth/internal/platform/apparmor"
	"berth/internal/platform/process"
	"berth/internal/pod"
	"berth/internal/resource/image"
	"berth/internal/supervisor/oci"
)

// debugOOMScore makes the kernel kill a debug container before any pod.
const debugOOMScore = 1000

// buildDebugContainer returns the debug container for found, whose runtime config targetConfig may be nil. It adds the notices to
// session, and clears its ProcessID if the debug container must not depend on that process.
func (s *Service) buildDebugContainer(
	ctx context.Context, found target, targetConfig *specs.Spec, request control.DebugRequest, img *image.Image, session *control.Session,
) (*control.DebugContainer, error) {
	runtime, err := oci.FindRuntime(ctx, s.config.RuntimePath)
	if err != nil {
		return nil, err
	}
	s.selectProcess(found, request, session)
	settings := oci.Container{
		Pod: &pod.Spec{HostPID: found.spec.HostPID || session.Artifact != nil, HostIPC: found.spec.HostIPC || session.Artifact != nil},
		Spec: &pod.Container{
			TTY: request.TTY, Security: pod.Security{AddCaps: []string{"CAP_SYS_PTRACE"}, UserName: request.User},
		},
		Resolved: pod.ResolvedContainer{Command: request.Argv}, Image: img.Config,
		AppArmorProfile: selectAppArmorProfile(ctx, targetConfig, session),
	}
	settings.Spec.Limits.OOMScoreAdjustment = new(debugOOMScore)
	mountPoint := filepath.Join(session.Dir, "image")
	if err := (oci.Rootfs{Layers: img.LayerDirs}).WithMount(mountPoint, nil, func() (err error) {
		settings.User, err = oci.LookupUser(mountPoint, img.Config.User, settings.Spec.Security)
		return err
	}); err != nil {
		return nil, err
	}
	joinPodNamespaces(&settings, found, targetConfig, session)
	config, err := settings.BuildConfig()
	if err != nil {
		return nil, err
	}
	config.Linux.CgroupsPath = s.getCgroupPath(session.Dir)
	config.Linux.Sysctl = nil // They would change the pod's network namespace.
	if session.ProcessID.PID != 0 {
		joinProcessNamespaces(config, session.ProcessID.PID)
	}
	return &control.DebugContainer{RuntimePath: runtime.Path, Layers: img.LayerDirs, Config: *config}, nil
}

// selectProcess keeps the debug container out of the PID namespace of a container that is about to exit, which would kill it.
func (s *Service) selectProcess(found target, request control.DebugRequest, session *control.Session) {
	const effect = "its processes are not visible, and /target has its image and volumes"
	name := found.container.Name
	switch {
	case session.Artifact != nil || request.Isolate:
	case !session.HasImage:
		session.Notices = append(session.Notices, fmt.Sprintf("pod %s has no stored image, so /target has only volumes", found.pod))
	case !found.isRunning():
		session.Notices = append(session.Notices, fmt.Sprintf("container %s is not running, so /target has its image and volumes", name))
	case isCrashing(found.status, s.deps.Now()):
		session.Notices = append(session.Notices, fmt.Sprintf("container %s crashed within the last minute, so %s", name, effect))
	default:
		return
	}
	session.ProcessID = process.ID{}
}

// selectAppArmorProfile returns the target's profile, because a profile permits ptrace only among its own processes.
func selectAppArmorProfile(ctx context.Context, targetConfig *specs.Spec, session *control.Session) string {
	if targetConfig != nil {
		return targetConfig.Process.ApparmorProfile
	}
	if host := apparmor.NewHost("/sys"); session.Artifact == nil && host.IsEnabled() && host.EnsureDefaultProfile(ctx) == nil {
		return apparmor.DefaultProfile
	}
	return ""
}

// joinPodNamespaces selects the namespaces that exist for as long as the run does. Without a run, it selects the host's network.
func joinPodNamespaces(settings *oci.Container, found target, targetConfig *specs.Spec, session *control.Session) {
	if targetConfig != nil {
		settings.Hostname = targetConfig.Hostname
		settings.NetworkNamespace = findNamespacePath(targetConfig, specs.NetworkNamespace)
		settings.IPCNamespace = findNamespacePath(targetConfig, specs.IPCNamespace)
		return
	}
	settings.Hostname, _ = os.Hostname() // A container can have an empty name.
	for _, name := range []string{"/etc/hosts", "/etc/resolv.conf"} {
		if isPresent(name) {
			session.Mounts = append(session.Mounts, control.SessionMount{Source: name, Destination: name, ReadOnly: true})
		}
	}
	if session.Artifact == nil && !found.spec.HostNetwork {
		session.Notices = append(session.Notices, fmt.Sprintf("pod %s has no network now, so the debug container uses the VM's", found.pod))
	}
}

func findNamespacePath(config *specs.Spec, namespaceType specs.LinuxNamespaceType) string {
	index := slices.IndexFunc(config.Linux.Namespaces, func(namespace specs.LinuxNamespace) bool { return namespace.Type == namespaceType })
	if index < 0 {
		return ""
	}
	return config.Linux.Namespaces[index].Path
}

// joinProcessNamespaces replaces the PID, IPC and UTS namespaces of config with those of the process pid.
func joinProcessNamespaces(config *specs.Spec, pid int) {
	config.Hostname = "" // The runtime would set it in the target's namespace.
	joined := []specs.LinuxNamespaceType{specs.PIDNamespace, specs.IPCNamespace, specs.UTSNamespace}
	for i, namespace := range config.Linux.Namespaces {
		if slices.Contains(joined, namespace.Type) {
			config.Linux.Namespaces[i].Path = fmt.Sprintf("/proc/%d/ns/%s", pid, namespace.Type)
		}
	}
}
