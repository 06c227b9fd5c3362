package oci

import (
	"cmp"
	"errors"
	"maps"
	"path"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/opencontainers/runtime-spec/specs-go"

	"berth/internal/platform/errdefs"
	"berth/internal/platform/executable"
	"berth/internal/pod"
)

// RootfsDir is the mount point of the root filesystem, relative to the bundle.
const RootfsDir = "rootfs"

// Container holds the inputs of one container's runtime config.
type Container struct {
	Pod      *pod.Spec
	Spec     *pod.Container
	Resolved pod.ResolvedContainer
	Image    v1.Config
	User     User
	Hostname string
	Binds    []Bind
	// NetworkNamespace is the path of the namespace to join. If it is empty, the container uses the host's network.
	NetworkNamespace string
	// IPCNamespace is the path of the namespace to join. If it is empty, the container gets a new one.
	IPCNamespace string
	// SeccompDir is the directory in which pod.Security.SeccompProfile is resolved.
	SeccompDir string
	// AppArmorProfile is the name of a loaded profile, or empty for none.
	AppArmorProfile string
	HostMemoryBytes int64
}

// BuildConfig returns the runtime config for this host. The caller must set the cgroup path, and the path of a shared PID
// namespace.
func (c *Container) BuildConfig() (*specs.Spec, error) {
	return c.buildConfigForHost(detectHostFeatures())
}

func (c *Container) buildConfigForHost(host hostFeatures) (*specs.Spec, error) {
	argv := c.buildArgv()
	if len(argv) == 0 {
		return nil, errdefs.Permanent(errors.New("neither the manifest nor the image gives a command"))
	}
	config := &specs.Spec{
		Version:  "1.0.2",
		Hostname: c.Hostname,
		Root:     &specs.Root{Path: RootfsDir, Readonly: c.Spec.Security.ReadOnlyRoot},
		Process: &specs.Process{
			Terminal:        c.Spec.TTY,
			User:            c.User.User,
			Args:            argv,
			Env:             c.buildEnv(),
			Cwd:             path.Join("/", cmp.Or(c.Spec.WorkingDir, c.Image.WorkingDir)),
			Rlimits:         buildContainerRlimits(c.Spec.Limits.Ulimits, host),
			NoNewPrivileges: c.Spec.Security.NoNewPrivileges,
			ApparmorProfile: c.AppArmorProfile,
			OOMScoreAdj:     cmp.Or(c.Spec.Limits.OOMScoreAdjustment, new(c.Pod.ComputeOOMScore(c.Spec, c.HostMemoryBytes))),
		},
		Mounts: c.buildMounts(),
		Linux: &specs.Linux{
			Namespaces: c.buildNamespaces(host),
			Resources:  buildResources(c.Spec.Resources.LimitTo(c.Pod.Resources), c.Spec.Limits, host),
			Sysctl:     c.buildSysctls(),
		},
	}
	// Docker leaves this to runc, whose default is rslave. That of crun is rprivate.
	if c.Pod.Compat.EmulatesDocker() || slices.ContainsFunc(c.Binds, func(bind Bind) bool { return bind.HostToContainerPropagation }) {
		config.Linux.RootfsPropagation = "rslave"
	}
	if err := c.addDevices(config, host); err != nil {
		return nil, err
	}
	return config, c.applySecurityContext(config, host)
}

// buildArgv follows Docker and Kubernetes: a command in the manifest replaces both the image's ENTRYPOINT and its CMD.
func (c *Container) buildArgv() []string {
	command := c.Resolved.Command
	args := c.Resolved.Args
	if len(command) == 0 {
		command = c.Image.Entrypoint
		if len(args) == 0 {
			args = c.Image.Cmd
		}
	}
	if len(command) != 1 || command[0] != "" {
		return slices.Concat(command, args)
	}
	// In Docker, [""] clears the entrypoint. It stands for Compose's empty list, which keeps the image's CMD.
	if len(args) == 0 && c.Pod.Compat.Compose {
		args = c.Image.Cmd
	}
	return slices.Clone(args)
}

func (c *Container) buildEnv() []string {
	defaults := []string{"PATH=" + executable.SystemPath, "HOSTNAME=" + c.Hostname, "HOME=" + cmp.Or(c.User.Home, "/")}
	if c.Spec.TTY {
		defaults = append(defaults, "TERM=xterm")
	}
	return pod.MergeEnv(defaults, c.Image.Env, c.Resolved.Env)
}

func (c *Container) buildNamespaces(host hostFeatures) []specs.LinuxNamespace {
	namespaces := []specs.LinuxNamespace{{Type: specs.MountNamespace}, {Type: specs.UTSNamespace}}
	if !c.Pod.HostPID {
		namespaces = append(namespaces, specs.LinuxNamespace{Type: specs.PIDNamespace})
	}
	if !c.Pod.HostIPC {
		namespaces = append(namespaces, specs.LinuxNamespace{Type: specs.IPCNamespace, Path: c.IPCNamespace})
	}
	if c.NetworkNamespace != "" {
		namespaces = append(namespaces, specs.LinuxNamespace{Type: specs.NetworkNamespace, Path: c.NetworkNamespace})
	}
	if host.unifiedCgroups {
		namespaces = append(namespaces, specs.LinuxNamespace{Type: specs.CgroupNamespace})
	}
	return namespaces
}

func (c *Container) buildSysctls() map[string]string {
	sysctls := map[string]string{}
	if c.NetworkNamespace != "" {
		sysctls["net.ipv4.ip_unprivileged_port_start"] = "0"
		sysctls["net.ipv4.ping_group_range"] = "0 2147483647"
	}
	maps.Copy(sysctls, c.Pod.Sysctls)
	return sysctls
}
