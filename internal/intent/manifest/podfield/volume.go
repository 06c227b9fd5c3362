package podfield

import (
	"cmp"
	"path"

	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

// ParseMounts returns the mounts of one container, without those for which parseMount returns false. Two mounts at one
// path are an error.
func ParseMounts(list yamlnode.Value, parseMount func(yamlnode.Value) (pod.Mount, bool)) []pod.Mount {
	var mounts []pod.Mount
	usedPaths := map[string]bool{}
	for _, item := range list.Items() {
		mount, ok := parseMount(item)
		if !ok {
			continue
		}
		if usedPaths[mount.Path] {
			item.Peek("mountPath").Errorf("%s is already a mount point of this container", yamlnode.Quote(mount.Path))
		}
		usedPaths[mount.Path] = true
		mounts = append(mounts, mount)
	}
	return mounts
}

// CleanMountPath returns mountPath as a clean absolute path. The root directory is an error at field.
func CleanMountPath(field yamlnode.Value, mountPath string) string {
	cleaned := path.Join("/", mountPath)
	if cleaned == "/" {
		field.Errorf("cannot be the container's root")
	}
	return cleaned
}

const maxPartition = 255

// ParseDisk parses a gcePersistentDisk. fsTypes are the allowed filesystems, and the first is the default.
func ParseDisk(disk yamlnode.Object, fsTypes ...string) *pod.Disk {
	// Konlet treated any partition number below 1 as the whole disk.
	partition := max(disk.Get("partition").Int(-maxPartition, maxPartition), 0)
	fsType := cmp.Or(disk.Get("fsType").Enum(fsTypes...), fsTypes[0])
	return &pod.Disk{Name: ParseName(disk.Get("pdName")), Partition: int(partition), FSType: fsType}
}
