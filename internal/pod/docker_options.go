package pod

import (
	"fmt"
	"math"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Unlimited is the value of a Ulimit or of Limits.MemoryAndSwap that sets no limit.
const Unlimited = -1

// Limits are the settings of a container that Docker has in addition to Resources. The zero value selects Berth's defaults.
type Limits struct {
	// Ulimits are sorted by name, and each name occurs once.
	Ulimits []Ulimit `json:"ulimits,omitempty"`
	// MaxPIDs limits the number of processes and threads.
	MaxPIDs int64 `json:"pids,omitempty"`
	// MemoryAndSwap limits the sum of both, in bytes. It needs a memory limit, and is at least that or Unlimited. Zero allows no swap.
	MemoryAndSwap int64 `json:"memoryAndSwap,omitempty"`
	// CPUSet lists the CPUs that the container may use, such as "0-2,5".
	CPUSet string `json:"cpuSet,omitempty"`
	// OOMScoreAdjustment, from -1000 to 1000, replaces the value that follows from the pod's resources.
	OOMScoreAdjustment *int `json:"oomScore,omitempty"`
}

// Ulimit is a resource limit of a container's processes.
type Ulimit struct {
	// Name is the name of an RLIMIT constant, in lower case and without the prefix, such as "nofile".
	Name string `json:"name"`
	Soft int64  `json:"soft"`
	Hard int64  `json:"hard"`
}

const ulimitNames = "as core cpu data fsize locks memlock msgqueue nice nofile nproc rss rtprio rttime sigpending stack"

// Validate returns an error if the name is unknown, or if the kernel would reject the values.
func (u Ulimit) Validate() error {
	switch names := strings.Fields(ulimitNames); {
	case !slices.Contains(names, u.Name):
		return fmt.Errorf("unknown ulimit %.40q; use one of %s", u.Name, strings.Join(names, ", "))
	case u.Soft < Unlimited || u.Hard < Unlimited:
		return fmt.Errorf("ulimit %s must not be negative, except for -1, which is unlimited", u.Name)
	case ConvertUlimitValue(u.Soft) > ConvertUlimitValue(u.Hard):
		return fmt.Errorf("the soft limit %d of ulimit %s exceeds its hard limit %d", u.Soft, u.Name, u.Hard)
	}
	return nil
}

// ConvertUlimitValue returns a soft or hard limit as setrlimit takes it.
func ConvertUlimitValue(value int64) uint64 {
	if value < 0 {
		return math.MaxUint64
	}
	return uint64(value)
}

// ValidateCPUSet returns an error if cpus is not in the syntax of Limits.CPUSet.
func ValidateCPUSet(cpus string) error {
	if !regexp.MustCompile(`^\d{1,4}(-\d{1,4})?(,\d{1,4}(-\d{1,4})?)*$`).MatchString(cpus) {
		return fmt.Errorf("%.40q is not a list of CPUs such as 0-2,5", cpus)
	}
	return nil
}

// HostDevice gives a container a device node of the host, or all those in a directory. It is not persistent data.
type HostDevice struct {
	HostPath string `json:"hostPath"`
	Path     string `json:"path"`
	// Permissions has one or more of r (read), w (write) and m (mknod).
	Permissions string `json:"permissions"`
}

// TmpfsMount is a tmpfs that is new at each start of its container. As in Docker, it is noexec, nosuid and nodev by default.
type TmpfsMount struct {
	Path string `json:"path"`
	// Options are mount options, such as "size=64m" or "exec", that ValidateTmpfsOption accepts.
	Options []string `json:"options,omitempty"`
}

// IsOnTmpfs reports whether containerPath is at or below one of c.Tmpfs.
func (c *Container) IsOnTmpfs(containerPath string) bool {
	return slices.ContainsFunc(c.Tmpfs, func(mount TmpfsMount) bool {
		return IsPathWithin(path.Join("/", containerPath), path.Join("/", mount.Path))
	})
}

// ValidateTmpfsOption returns an error if option is not allowed in TmpfsMount.Options.
func ValidateTmpfsOption(option string) error {
	const pattern = `^(r[ow]|(no)?(exec|suid|dev|atime|diratime|relatime|strictatime)|a?sync|noswap|mode=[0-7]{1,5}|[ug]id=\d{1,10}|` +
		`size=\d{1,18}[kKmMgGtT%]?|nr_(inodes|blocks)=\d{1,18}[kKmMgG]?)$`
	if !regexp.MustCompile(pattern).MatchString(option) {
		return fmt.Errorf("%.40q is not a tmpfs option such as size=64m, mode=1777, uid=1000, gid=1000, exec or ro", option)
	}
	return nil
}

// HealthCheck is a health check in Docker's form. A zero field takes its value from the image's HEALTHCHECK, or Docker's default.
type HealthCheck struct {
	// Test begins with CMD, CMD-SHELL or NONE. Container.SecretArguments applies to the rest.
	Test          []string      `json:"test,omitempty"`
	Interval      time.Duration `json:"interval,omitempty"`
	Timeout       time.Duration `json:"timeout,omitempty"`
	StartPeriod   time.Duration `json:"startPeriod,omitempty"`
	StartInterval time.Duration `json:"startInterval,omitempty"`
	Retries       int           `json:"retries,omitempty"`
}
