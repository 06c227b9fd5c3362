package oci

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	"tags.cncf.io/container-device-interface/pkg/cdi"

	"berth/internal/pod"
)

// addDevices denies access to every device except the runtime's standard ones, bind-mounted ones and those in the
// spec. A privileged container gets all of the host's devices.
func (c *Container) addDevices(config *specs.Spec, host hostFeatures) error {
	if c.Spec.Security.Privileged {
		config.Linux.Resources.Devices = []specs.LinuxDeviceCgroup{{Allow: true, Access: "rwm"}}
		config.Linux.Devices = host.listDevices(config.Mounts)
	} else {
		config.Linux.Resources.Devices = buildDeviceRules(c.Binds)
	}
	for _, device := range c.Spec.HostDevices {
		if err := addHostDevice(config.Linux, device); err != nil {
			return err
		}
	}
	if len(c.Spec.Devices) == 0 {
		return nil
	}
	cache, err := cdi.NewCache(cdi.WithAutoRefresh(false))
	if err == nil {
		_, err = cache.InjectDevices(config, c.Spec.Devices...)
	}
	if err != nil {
		return fmt.Errorf("%w; the driver's installer writes the CDI specs to /etc/cdi or /var/run/cdi", err)
	}
	return nil
}

// addHostDevice adds the device node at requested.HostPath, or each one below it. The error for a missing one is not permanent,
// because its driver may be loaded later.
func addHostDevice(config *specs.Linux, requested pod.HostDevice) error {
	root, err := filepath.EvalSymlinks(requested.HostPath)
	if err != nil {
		return fmt.Errorf("device %s: %w", requested.HostPath, err)
	}
	deviceCount := 0
	_ = filepath.WalkDir(root, func(hostPath string, _ fs.DirEntry, _ error) error { // A device can disappear during the walk.
		device, isDevice := statDevice(hostPath)
		if !isDevice {
			return nil
		}
		deviceCount++
		device.Path = filepath.Join("/", requested.Path, strings.TrimPrefix(hostPath, root))
		config.Devices = slices.DeleteFunc(config.Devices, func(other specs.LinuxDevice) bool { return other.Path == device.Path })
		config.Devices = append(config.Devices, device)
		config.Resources.Devices = append(config.Resources.Devices, buildAllowRule(device, requested.Permissions))
		return nil
	})
	if deviceCount == 0 {
		return fmt.Errorf("device %s is not a device node, and contains none", requested.HostPath)
	}
	return nil
}

func buildAllowRule(device specs.LinuxDevice, access string) specs.LinuxDeviceCgroup {
	return specs.LinuxDeviceCgroup{Allow: true, Type: device.Type, Major: &device.Major, Minor: &device.Minor, Access: access}
}

// buildDeviceRules returns a rule that denies all devices, and one that allows each bind whose source is a device.
func buildDeviceRules(binds []Bind) []specs.LinuxDeviceCgroup {
	rules := []specs.LinuxDeviceCgroup{{Allow: false, Access: "rwm"}}
	for _, bind := range binds {
		device, isDevice := statDevice(bind.Source)
		if !isDevice {
			continue
		}
		access := "rw"
		if bind.ReadOnly {
			access = "r"
		}
		rules = append(rules, buildAllowRule(device, access))
	}
	return rules
}

// listHostDevices returns the device nodes below /dev, except those that mounts cover or that the runtime creates.
func listHostDevices(mounts []specs.Mount) []specs.LinuxDevice {
	var devices []specs.LinuxDevice
	_ = filepath.WalkDir("/dev", func(path string, entry fs.DirEntry, err error) error {
		isCovered := slices.ContainsFunc(mounts, func(mount specs.Mount) bool {
			return mount.Destination == path && (path != "/dev" || mount.Type == "bind")
		})
		switch {
		case err != nil: // a device can disappear during the walk
		case isCovered && entry.IsDir():
			return filepath.SkipDir
		case isCovered || entry.Type()&fs.ModeDevice == 0 || path == "/dev/console" || path == "/dev/ptmx":
		default:
			if device, isDevice := statDevice(path); isDevice {
				devices = append(devices, device)
			}
		}
		return nil
	})
	return devices
}

func statDevice(path string) (device specs.LinuxDevice, isDevice bool) {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil {
		return specs.LinuxDevice{}, false
	}
	deviceType, isDevice := map[uint32]string{unix.S_IFCHR: "c", unix.S_IFBLK: "b"}[stat.Mode&unix.S_IFMT]
	return specs.LinuxDevice{
		Path: path, Type: deviceType, Major: int64(unix.Major(stat.Rdev)), Minor: int64(unix.Minor(stat.Rdev)),
		FileMode: new(fs.FileMode(stat.Mode).Perm()), UID: &stat.Uid, GID: &stat.Gid,
	}, isDevice
}
