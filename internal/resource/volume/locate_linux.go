package volume

import "berth/internal/pod"

// LocateVolume returns the host directory of the persistent volume declared of spec, and the volume's path inside it. It creates
// and mounts nothing. dir is empty for any other volume and for a disk that is not mounted, and may not exist.
func (m *Manager) LocateVolume(spec *pod.Spec, declared pod.Volume) (dir, subPath string) {
	switch {
	case declared.HostPath != nil:
		return declared.HostPath.Path, ""
	case declared.Disk != nil:
		if mount, _ := findDiskMount(*declared.Disk); mount != nil { // After an error, the disk counts as not mounted.
			return mount.Mountpoint, ""
		}
	case declared.Bind != nil:
		return m.persistentDir(PersistentVolume{Name: declared.NamedVolume}), declared.Bind.Path
	case declared.NamedVolume != "":
		if external, err := m.findExternalVolume(spec, declared); external != "" || err != nil {
			return external, ""
		}
		return m.persistentDir(PersistentVolume{Name: declared.NamedVolume}), ""
	}
	return "", ""
}

// ListImageVolumeDirs maps the path of each stored image VOLUME of a container to its host directory.
func (m *Manager) ListImageVolumeDirs(name pod.Name, container string) (map[string]string, error) {
	all, err := m.listPersistentNames()
	dirs := map[string]string{}
	for _, volume := range all {
		if volume.Pod == name && volume.Container == container {
			dirs[volume.Path] = m.persistentDir(volume)
		}
	}
	return dirs, err
}
