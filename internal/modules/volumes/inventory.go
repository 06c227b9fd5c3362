package volumes

import (
	"maps"
	"slices"

	"berth/internal/api/usageapi"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler"
	"berth/internal/resource/volume"
)

// ListStoredItems returns the persistent volumes and the emptyDirs on disk. Every pod that declares a volume is an owner.
func (m *Module) ListStoredItems() (items []usageapi.StoredItem, err error) {
	snapshots := m.deps.Pods.List()
	volumesByDir, err := m.volumes.LocatePersistent()
	for _, dir := range slices.Sorted(maps.Keys(volumesByDir)) {
		persistent := volumesByDir[dir]
		item := usageapi.StoredItem{Kind: usageapi.KindVolume, Name: persistent.String(), Paths: []string{dir}}
		item.Owners = m.listReferencingPods(snapshots, persistent)
		if persistent.Pod != "" {
			item.Owners = append(item.Owners, persistent.Pod)
		}
		items = append(items, item)
	}
	for _, snapshot := range snapshots {
		for _, instance := range snapshot.Record.ListInstances() {
			items = append(items, m.listEmptyDirs(pod.RunID{Pod: snapshot.Record.Name, RunNumber: instance.RunNumber}, &instance.Spec)...)
		}
	}
	return items, err
}

func (m *Module) listEmptyDirs(run pod.RunID, spec *pod.Spec) (items []usageapi.StoredItem) {
	for _, declared := range spec.Volumes {
		if declared.EmptyDir == nil {
			continue
		}
		if paths := m.volumes.LocateEmptyDir(run, declared.Name); len(paths) > 0 {
			items = append(items, usageapi.StoredItem{
				Kind: usageapi.KindEmptyDir, Name: string(run.Pod) + "/" + declared.Name, Owners: []pod.Name{run.Pod}, Paths: paths,
			})
		}
	}
	return items
}

// listReferencingPods returns the pods of which a revision mounts persistent, by its name or as a host path.
func (m *Module) listReferencingPods(snapshots []reconciler.PodSnapshot, persistent volume.PersistentVolume) (names []pod.Name) {
	isReference := func(declared pod.Volume) bool {
		if declared.HostPath != nil {
			return m.volumes.ContainsPath(persistent, declared.HostPath.Path)
		}
		return persistent.Name != "" && declared.NamedVolume == persistent.Name
	}
	hasReference := func(revision *lifecycle.Revision) bool {
		return slices.ContainsFunc(revision.Spec.Volumes, isReference)
	}
	for _, snapshot := range snapshots {
		if slices.ContainsFunc(snapshot.Record.ListRevisions(), hasReference) {
			names = append(names, snapshot.Record.Name)
		}
	}
	return names
}
