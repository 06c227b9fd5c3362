package oci

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"berth/internal/pod"
)

const defaultShmBytes = 64 << 20

// FormatShmOptions returns the tmpfs options of the /dev/shm of spec.
func FormatShmOptions(spec *pod.Spec) string {
	const kibibyte = 1024
	return fmt.Sprintf("mode=1777,size=%dk", (cmp.Or(spec.ShmSize, defaultShmBytes)-1)/kibibyte+1)
}

// Bind is a recursive bind mount of the host path Source at the container path Destination.
type Bind struct {
	Source      string
	Destination string
	ReadOnly    bool
	// RecursiveReadOnly extends ReadOnly to the mounts below Source. The runtime must support the option rro.
	RecursiveReadOnly bool
	// HostToContainerPropagation makes later mounts below Source visible in the container (rslave).
	HostToContainerPropagation bool
}

// buildMounts returns the system mounts, the binds and the tmpfs mounts, parents before children.
func (c *Container) buildMounts() []specs.Mount {
	mounts := c.buildSystemMounts()
	// A bind replaces any earlier mount at its path. As in Docker, a bind of /dev also replaces the system mounts below it.
	for _, bind := range c.Binds {
		bindMount := buildBindMount(bind)
		mounts = slices.DeleteFunc(mounts, func(earlier specs.Mount) bool {
			isDevChild := earlier.Type != "bind" && path.Dir(earlier.Destination) == "/dev"
			return earlier.Destination == bindMount.Destination || bindMount.Destination == "/dev" && isDevChild
		})
		mounts = append(mounts, bindMount)
	}
	for _, tmpfs := range c.Spec.Tmpfs {
		mount := buildTmpfsMount(tmpfs)
		mounts = slices.DeleteFunc(mounts, func(earlier specs.Mount) bool { return earlier.Destination == mount.Destination })
		mounts = append(mounts, mount)
	}
	slices.SortStableFunc(mounts, func(a, b specs.Mount) int {
		return strings.Count(a.Destination, "/") - strings.Count(b.Destination, "/")
	})
	return mounts
}

func (c *Container) buildSystemMounts() []specs.Mount {
	cgroupAccess := "ro"
	sysfsAccess := "ro"
	if c.Spec.Security.Privileged {
		cgroupAccess = "rw"
	}
	if c.Spec.Security.Privileged || c.needsWritableSysfs() {
		sysfsAccess = "rw"
	}
	newMount := func(destination, fsType, options string) specs.Mount {
		return specs.Mount{Destination: destination, Type: fsType, Source: fsType, Options: strings.Split("nosuid,"+options, ",")}
	}
	return []specs.Mount{
		newMount("/proc", "proc", "noexec,nodev"),
		newMount("/dev", "tmpfs", "strictatime,mode=755,size=65536k"),
		newMount("/dev/pts", "devpts", "noexec,newinstance,ptmxmode=0666,mode=0620,gid=5"),
		newMount("/dev/mqueue", "mqueue", "noexec,nodev"),
		newMount("/dev/shm", "tmpfs", "noexec,nodev,"+FormatShmOptions(c.Pod)),
		newMount("/sys", "sysfs", "noexec,nodev,"+sysfsAccess),
		newMount("/sys/fs/cgroup", "cgroup", "noexec,nodev,relatime,"+cgroupAccess),
	}
}

// buildTmpfsMount applies Docker's defaults. It passes no contrary options, because crun does not let "exec" cancel "noexec".
func buildTmpfsMount(tmpfs pod.TmpfsMount) specs.Mount {
	options := []string{"noexec", "nosuid", "nodev", "rprivate"}
	for _, option := range tmpfs.Options {
		options = slices.DeleteFunc(options, func(earlier string) bool { return earlier == option || earlier == "no"+option })
		if !slices.Contains([]string{"exec", "suid", "dev"}, option) {
			options = append(options, option)
		}
	}
	return specs.Mount{Destination: path.Join("/", tmpfs.Path), Type: "tmpfs", Source: "tmpfs", Options: options}
}

func buildBindMount(bind Bind) specs.Mount {
	propagation := "rprivate"
	if bind.HostToContainerPropagation {
		propagation = "rslave"
	}
	access := "rw"
	if bind.ReadOnly {
		access = "ro"
	}
	options := []string{"rbind", propagation, access}
	if bind.RecursiveReadOnly {
		options = append(options, "rro")
	}
	return specs.Mount{Destination: path.Join("/", bind.Destination), Type: "bind", Source: bind.Source, Options: options}
}

// needsWritableSysfs reports whether the pod has a privileged container. A network namespace has one sysfs superblock, so a
// read-only mount by another container would make it read-only for the privileged one too. The other containers therefore
// mount it writable, and applySecurityContext adds /sys to their read-only paths.
func (c *Container) needsWritableSysfs() bool {
	return slices.ContainsFunc(c.Pod.Containers, func(other pod.Container) bool { return other.Security.Privileged })
}
