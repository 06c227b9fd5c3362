package volumes

import (
	"fmt"
	"slices"

	"berth/internal/api/control"
	"berth/internal/pod"
	"berth/internal/reconciler"
	"berth/internal/resource/volume"
)

// VisitUnusedData calls visit for each persistent volume that no run holds and no revision names.
func (m *Module) VisitUnusedData(visit func(owner pod.Name, item control.PruneItem, remove func() error)) error {
	volumes, err := m.volumes.ListPersistent()
	for _, persistent := range volumes {
		if !persistent.InUse && !m.isReferenced(persistent) {
			item := control.PruneItem{Kind: "volume", Name: persistent.String(), Bytes: persistent.Bytes}
			visit(persistent.Pod, item, func() error { return m.deleteVolume(persistent) })
		}
	}
	return err
}

// deleteVolume refuses to delete a named volume while a pod's volumes are unknown, because that pod may be about to mount it.
func (m *Module) deleteVolume(persistent volume.PersistentVolume) error {
	snapshots := m.deps.Pods.List()
	if index := slices.IndexFunc(snapshots, hasNoRevision); index >= 0 && persistent.Name != "" {
		return fmt.Errorf("volume %s is kept, because pod %s has not been deployed yet and may use it", persistent, snapshots[index].Record.Name)
	}
	return m.volumes.DeletePersistent(persistent)
}

func hasNoRevision(snapshot reconciler.PodSnapshot) bool {
	return len(snapshot.Record.ListRevisions()) == 0
}

// isReferenced reports whether a revision of any pod mounts persistent, by its name or as a host path.
func (m *Module) isReferenced(persistent volume.PersistentVolume) bool {
	return len(m.listReferencingPods(m.deps.Pods.List(), persistent)) > 0
}
