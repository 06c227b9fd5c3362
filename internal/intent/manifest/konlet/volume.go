package konlet

import (
	"path"
	"strings"

	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

// volumeSet holds the volumes of a declaration.
type volumeSet struct {
	volumes []*declaredVolume
	// byDeclaredName is keyed by the name in the manifest, which may differ from Volume.Name.
	byDeclaredName map[string]*declaredVolume
}

type declaredVolume struct {
	pod.Volume
	item      yamlnode.Value
	isMounted bool
}

func parseVolumes(list yamlnode.Value) *volumeSet {
	set := &volumeSet{byDeclaredName: map[string]*declaredVolume{}}
	names := nameAllocator{}
	for _, item := range list.Items() {
		object := item.Object(volumeSchema)
		declaredName := object.Get("name").Text()
		volume := &declaredVolume{Volume: parseVolumeSource(object), item: item}
		volume.Name = names.allocateName(declaredName, "volume")
		if previous, ok := set.byDeclaredName[declaredName]; ok {
			previous.item.Warnf("ignored: a later volume has the same name")
		}
		set.volumes = append(set.volumes, volume)
		set.byDeclaredName[declaredName] = volume
	}
	return set
}

var dockerVolumeNamePattern = yamlnode.NewPattern(`^[A-Za-z0-9][A-Za-z0-9_.-]+$`)

func parseVolumeSource(object yamlnode.Object) pod.Volume {
	switch key, source := object.GetOneOf("hostPath", "emptyDir", "gcePersistentDisk"); key {
	case "hostPath":
		pathField := source.Object(hostPathSchema).Get("path")
		hostPath := pathField.Required().Text()
		if path.IsAbs(hostPath) {
			return pod.Volume{HostPath: &pod.HostPath{Path: path.Clean(hostPath)}}
		}
		podfield.ValidateName(pathField, pathField.Match(dockerVolumeNamePattern, "an absolute path or the name of a volume"))
		pathField.Warnf("is not absolute, so it is a named volume: Docker's if it has one of that name, otherwise Berth's")
		return pod.Volume{NamedVolume: hostPath}
	case "emptyDir":
		isMemory := source.Object(emptyDirSchema).Get("medium").Enum("Memory") != ""
		return pod.Volume{EmptyDir: &pod.EmptyDir{Memory: isMemory, MountAtKonletPath: isMemory}}
	case "gcePersistentDisk":
		return pod.Volume{Disk: podfield.ParseDisk(source.Object(diskSchema), "ext4")}
	}
	return pod.Volume{}
}

// parseMount parses a volumeMount and marks its volume as mounted. It returns false if there is no such volume.
func (s *volumeSet) parseMount(item yamlnode.Value) (pod.Mount, bool) {
	object := item.Object(mountSchema)
	pathField := object.Get("mountPath")
	// Konlet inserted the path into a Docker bind string, so any text after a colon is a list of options.
	target, options, _ := strings.Cut(pathField.Required().Text(), ":")
	if !path.IsAbs(target) {
		pathField.Errorf("%s must be an absolute path", yamlnode.Quote(target))
	}
	mount := pod.Mount{Path: podfield.CleanMountPath(pathField, target), ReadOnly: object.Get("readOnly").Bool()}
	for option := range strings.SplitSeq(options, ",") {
		switch option {
		case "ro":
			mount.ReadOnly = true
		case "slave", "rslave":
			mount.HostToContainerPropagation = true
		case "", "rw", "z", "Z", "private", "rprivate":
		default:
			pathField.Errorf("not supported: the mount option %s", yamlnode.Quote(option))
		}
	}
	name := object.Get("name")
	volume, ok := s.byDeclaredName[name.Text()]
	if !ok {
		name.Errorf("no volume is named %s", yamlnode.Quote(name.Text()))
		return mount, false
	}
	volume.isMounted = true
	mount.Volume = volume.Name
	return mount, true
}

// listMounted returns the volumes that a container mounts, and records a warning for each of the others.
func (s *volumeSet) listMounted() []pod.Volume {
	var mounted []pod.Volume
	for _, volume := range s.volumes {
		if volume.isMounted {
			mounted = append(mounted, volume.Volume)
		} else {
			volume.item.Warnf("ignored: no container mounts it")
		}
	}
	return mounted
}
