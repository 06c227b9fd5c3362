package volumes

import (
	"path"
	"slices"
	"strings"

	"berth/internal/api/control"
	"berth/internal/pod"
)

// LocateMounts returns the mounts of a container that has no run. Only persistent volumes have a source.
func (m *Module) LocateMounts(name pod.Name, spec *pod.Spec, container *pod.Container) ([]control.SessionMount, error) {
	imageVolumes, err := m.volumes.ListImageVolumeDirs(name, container.Name)
	var mounts []control.SessionMount
	resolved := container.Resolve(pod.DownwardAPIValues{pod.FieldPodName: string(name)}, nil)
	for _, mount := range resolved.Mounts {
		located := control.SessionMount{Destination: path.Join("/", mount.Path), ReadOnly: mount.ReadOnly}
		index := slices.IndexFunc(spec.Volumes, func(declared pod.Volume) bool { return declared.Name == mount.Volume })
		if index >= 0 && (resolved.SubPathError == nil || mount.SubPath == "") {
			located.Source, located.SubPath = m.volumes.LocateVolume(spec, spec.Volumes[index])
			located.SubPath = path.Join(located.SubPath, mount.SubPath)
		}
		delete(imageVolumes, located.Destination)
		mounts = append(mounts, located)
	}
	for destination, dir := range imageVolumes {
		mounts = append(mounts, control.SessionMount{Source: dir, Destination: destination})
	}
	slices.SortFunc(mounts, func(a, b control.SessionMount) int { return strings.Compare(a.Destination, b.Destination) })
	return mounts, err
}
