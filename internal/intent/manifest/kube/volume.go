package kube

import (
	"path"
	"slices"
	"strings"

	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

// mountRules are the properties of a volume that apply to all of its mounts.
type mountRules struct {
	readOnly bool
	// omitted is set for a volume that is left out of the spec, together with its mounts.
	omitted bool
}

func (b *specBuilder) parseVolumes(list yamlnode.Value) {
	for _, item := range list.Items() {
		object := item.Object(volumeSchema)
		name := podfield.ParseName(object.Get("name"))
		if _, ok := b.volumes[name]; ok {
			object.Get("name").Errorf("another volume is named %s", yamlnode.Quote(name))
		}
		// A cluster injects this volume into every pod, so it appears in the output of kubectl get.
		if strings.HasPrefix(name, "kube-api-access-") && object.Get("projected").IsSet() {
			item.Warnf("ignored, with its mounts: only a cluster has an API to access")
			b.volumes[name] = mountRules{omitted: true}
			continue
		}
		// As in Kubernetes, a claim template replaces a volume of the same name.
		if slices.ContainsFunc(b.claimTemplates, func(template pod.Volume) bool { return template.Name == name }) {
			continue
		}
		volume, readOnly := b.parseVolumeSource(object)
		volume.Name = name
		b.volumes[name] = mountRules{readOnly: readOnly}
		b.spec.Volumes = append(b.spec.Volumes, volume)
	}
	for _, volume := range b.claimTemplates {
		b.volumes[volume.Name] = mountRules{}
		b.spec.Volumes = append(b.spec.Volumes, volume)
	}
}

func (b *specBuilder) parseVolumeSource(object yamlnode.Object) (volume pod.Volume, readOnly bool) {
	// As in Kubernetes, a volume without a source is an emptyDir. The usual case is "emptyDir:" with a null value.
	isSource := func(entry yamlnode.Entry) bool {
		return entry.Key != "name" && (entry.Key != "emptyDir" || entry.IsSet())
	}
	if !slices.ContainsFunc(object.Entries(), isSource) {
		return pod.Volume{EmptyDir: &pod.EmptyDir{}}, false
	}
	sourceKey, source := object.GetOneOf(
		"hostPath", "emptyDir", "gcePersistentDisk", "persistentVolumeClaim", "configMap", "secret", "downwardAPI", "projected")
	switch sourceKey {
	case "":
	case "hostPath":
		volume.HostPath = parseHostPath(source.Object(hostPathSchema))
		b.spec.Compat.WaitForBoot = true
	case "emptyDir":
		volume.EmptyDir = parseEmptyDir(source.Object(emptyDirSchema))
	case "gcePersistentDisk":
		disk := source.Object(diskSchema)
		volume.Disk = podfield.ParseDisk(disk, "ext4", "ext3", "ext2", "xfs")
		readOnly = disk.Get("readOnly").Bool()
	case "persistentVolumeClaim":
		reference := source.Object(claimRefSchema)
		volume.NamedVolume = b.resolveClaim(reference.Get("claimName"))
		readOnly = reference.Get("readOnly").Bool()
	default:
		volume.Files = b.parseFileVolume(sourceKey, source)
		readOnly = true
	}
	return volume, readOnly
}

func parseHostPath(object yamlnode.Object) *pod.HostPath {
	pathField := object.Get("path")
	hostPath := pathField.Required().Text()
	if !path.IsAbs(hostPath) || podfield.HasParentSegment(hostPath) {
		pathField.Errorf(`%s must be an absolute path with no ".."`, yamlnode.Quote(hostPath))
	}
	pathType := object.Get("type").Enum(
		string(pod.HostPathDirectory), string(pod.HostPathDirectoryOrCreate), string(pod.HostPathFile), string(pod.HostPathFileOrCreate),
		string(pod.HostPathSocket), string(pod.HostPathCharDevice), string(pod.HostPathBlockDevice),
	)
	return &pod.HostPath{Path: path.Clean(hostPath), Type: pod.HostPathType(pathType)}
}

func parseEmptyDir(object yamlnode.Object) *pod.EmptyDir {
	medium := object.Get("medium").SupportedEnum(
		"Berth reserves no huge pages", []string{"Memory"}, "HugePages", "HugePages-2Mi", "HugePages-1Gi")
	return &pod.EmptyDir{Memory: medium != "", SizeLimit: parseQuantity(object.Get("sizeLimit"), 1)}
}

// parseMount returns false for a mount of an omitted volume.
func (b *specBuilder) parseMount(item yamlnode.Value) (pod.Mount, bool) {
	object := item.Object(mountSchema)
	nameField := object.Get("name")
	pathField := object.Get("mountPath")
	mount := pod.Mount{
		Volume:  nameField.Required().Text(),
		Path:    podfield.CleanMountPath(pathField, pathField.Required().Text()),
		SubPath: podfield.ParseRelativePath(object.Get("subPath")),
	}
	rules, ok := b.volumes[mount.Volume]
	if !ok {
		nameField.Errorf("no volume is named %s", yamlnode.Quote(mount.Volume))
	}
	mount.ReadOnly = object.Get("readOnly").Bool() || rules.readOnly
	if expression := object.Get("subPathExpr"); !expression.IsEmpty() {
		if mount.SubPath != "" {
			item.Errorf("has both subPath and subPathExpr; keep one")
		}
		mount.SubPath = podfield.ParseRelativePath(expression)
		mount.ExpandSubPath = true
	}
	propagation := object.Get("mountPropagation").SupportedEnum(
		"mounts do not propagate from a container to the host", []string{"None", "HostToContainer"}, "Bidirectional")
	mount.HostToContainerPropagation = propagation == "HostToContainer"
	validateRecursiveReadOnly(object.Get("recursiveReadOnly"), mount)
	return mount, !rules.omitted
}

// validateRecursiveReadOnly reports a mode that mount does not get. Every read-only mount is recursive.
func validateRecursiveReadOnly(field yamlnode.Value, mount pod.Mount) {
	mode := field.Enum("Disabled", "IfPossible", "Enabled")
	report := field.Warnf
	if mode == "Enabled" {
		report = field.Errorf
	}
	switch {
	case mode == "Disabled" && mount.ReadOnly:
		report("ignored: a read-only mount includes the filesystems below it; mount those that must be writable separately")
	case mode == "" || mode == "Disabled":
	case !mount.ReadOnly:
		report("needs readOnly: true")
	case mount.HostToContainerPropagation:
		report("does not hold with mountPropagation HostToContainer: a filesystem that the VM mounts later is writable")
	}
}
