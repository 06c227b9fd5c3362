package pod

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"
)

// DiskMountRoot is the host directory in which disks are mounted. It is the one that konlet uses.
const DiskMountRoot = "/mnt/disks/gce-containers-mounts/gce-persistent-disks"

// IsTemporaryImageVolume reports whether an image's VOLUME at mountPath lasts for one run, and so is not persistent data.
func IsTemporaryImageVolume(mountPath string) bool {
	return slices.Contains([]string{"/tmp", "/run", "/var/run"}, path.Join("/", mountPath))
}

// IsPathWithin reports whether name is dir or is below it. Both are clean, slash-separated paths.
func IsPathWithin(name, dir string) bool {
	return name == dir || strings.HasPrefix(name, strings.TrimSuffix(dir, "/")+"/")
}

// FindDataConflict returns the name of a volume through which s can write to data that the pod other can also write to: the
// same or nested host paths, the same disk partition or the same named volume. It ignores the volumes that s lists in
// Policy.SharedVolumes, sockets and character devices. Image volumes belong to one pod. resolvedPaths maps a HostPath.Path that has
// a symbolic link to its target, and both are compared.
func (s *Spec) FindDataConflict(other *Spec, resolvedPaths map[string]string) (volumeName string, found bool) {
	otherLocations := other.listWritableData(resolvedPaths)
	for _, location := range s.listWritableData(resolvedPaths) {
		if !slices.Contains(s.Policy.SharedVolumes, location.volume.Name) && slices.ContainsFunc(otherLocations, location.overlapsWith) {
			return location.volume.Name, true
		}
	}
	return "", false
}

// dataLocation is the part of a persistent volume that one mount can write to.
type dataLocation struct {
	volume Volume
	// path is a host path. For a named volume it is a relative path that begins with the name.
	path string
}

func (l dataLocation) overlapsWith(other dataLocation) bool {
	disk, otherDisk := l.volume.Disk, other.volume.Disk
	if disk != nil && otherDisk != nil && disk.Partition != otherDisk.Partition {
		return false
	}
	return IsPathWithin(l.path, other.path) || IsPathWithin(other.path, l.path)
}

func (s *Spec) listWritableData(resolvedPaths map[string]string) []dataLocation {
	var locations []dataLocation
	for i := range s.Containers {
		for _, mount := range s.Containers[i].Mounts {
			volume, isDeclared := s.FindVolume(mount.Volume)
			if !isDeclared || mount.ReadOnly {
				continue
			}
			subPath := mount.SubPath
			if mount.ExpandSubPath {
				subPath = "" // It can expand to any part of the volume.
			}
			for _, root := range volume.listDataRoots(resolvedPaths) {
				locations = append(locations, dataLocation{volume: volume, path: path.Join(root, subPath)})
			}
		}
	}
	return locations
}

// listDataRoots returns the values that dataLocation.path can have for the root of v. It is empty if v stores no persistent data.
func (v Volume) listDataRoots(resolvedPaths map[string]string) []string {
	switch {
	case v.Disk != nil:
		return v.Disk.ListMountPaths()
	case v.NamedVolume != "":
		return []string{path.Join(strconv.Quote(strings.ReplaceAll(v.NamedVolume, "/", "\x00")), v.GetBindPath())}
	case !v.StoresData():
		return nil
	}
	if target, hasLink := resolvedPaths[v.HostPath.Path]; hasLink {
		return []string{v.HostPath.Path, target}
	}
	return []string{v.HostPath.Path}
}

// StoresData reports whether what a pod writes to the volume outlives its run. That excludes a socket and a character device.
func (v Volume) StoresData() bool {
	return v.IsPersistent() && (v.HostPath == nil || !v.HostPath.isDeviceOrSocket())
}

// GetBindPath returns the path of the volume's root in its named volume, or "" if that is the whole named volume.
func (v Volume) GetBindPath() string {
	if v.Bind == nil {
		return ""
	}
	return v.Bind.Path
}

// devicePatterns match the usual character devices and sockets, and the directories that contain only those. Any other path below
// /dev can be a block device or shared memory.
const devicePatterns = "/dev/null /dev/zero /dev/random /dev/urandom /dev/tty* /dev/serial /dev/net /dev/ppp /dev/fuse /dev/kvm " +
	"/dev/vhost-* /dev/vsock /dev/kmsg /dev/log /dev/dri /dev/kfd /dev/nvidia* /dev/accel* /dev/apex_* /dev/vfio /dev/infiniband " +
	"/dev/snd /dev/video* /dev/dvb /dev/input /dev/uinput /dev/hidraw* /dev/bus/usb /dev/rtc* /dev/tpm* " +
	"/run/dbus/system_bus_socket /var/run/dbus/system_bus_socket /run/systemd/journal/socket /run/systemd/private"

func (h HostPath) isDeviceOrSocket() bool {
	if h.Type == HostPathCharDevice || h.IsSocket() {
		return true
	}
	if h.Type == HostPathBlockDevice || !strings.HasPrefix(h.Path, "/dev/") && !strings.Contains(h.Path, "/run/") {
		return false
	}
	for name := h.Path; len(name) > 1; name = path.Dir(name) {
		for pattern := range strings.FieldsSeq(devicePatterns) {
			if matches, _ := path.Match(pattern, name); matches { // The patterns are well formed.
				return true
			}
		}
	}
	return false
}

// AcceptsAnyType reports whether the path may be any kind of file.
func (h HostPath) AcceptsAnyType() bool { return h.Type == HostPathAny || h.Type == HostPathExisting }

// IsSocket reports whether the path is declared as a socket, or has no type and is named like one.
func (h HostPath) IsSocket() bool {
	return h.Type == HostPathSocket || h.AcceptsAnyType() && slices.Contains([]string{".sock", ".socket"}, path.Ext(h.Path))
}

// PartitionSuffix returns "-partN" for a partition, and "" for a whole disk.
func (d Disk) PartitionSuffix() string {
	if d.Partition == 0 {
		return ""
	}
	return "-part" + strconv.Itoa(d.Partition)
}

// ListMountPaths returns the candidate mount points of the disk, in order of preference. The first is konlet's path, which omits
// the partition number, so a second partition of the same disk needs the second.
func (d Disk) ListMountPaths() []string {
	dir := path.Join(DiskMountRoot, d.Name)
	return slices.Compact([]string{dir, dir + d.PartitionSuffix()})
}

// ComputeMemoryLimit returns the most memory that the pod's containers may use together, in bytes, or 0 if that is unlimited.
// It is the pod's own limit, or else the peak of the limits of the containers that run at the same time.
func (s *Spec) ComputeMemoryLimit() int64 {
	if slices.ContainsFunc(s.Containers, func(container Container) bool { return container.Resources.MemoryLimit == 0 }) {
		return s.Resources.MemoryLimit
	}
	return cmp.Or(s.Resources.MemoryLimit, s.computePeak(func(r Resources) int64 { return r.MemoryLimit }))
}
