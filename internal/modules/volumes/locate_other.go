//go:build !linux

package volumes

import (
	"berth/internal/api/control"
	"berth/internal/pod"
)

// LocateMounts returns nothing, because only Linux has volumes.
func (m *Module) LocateMounts(pod.Name, *pod.Spec, *pod.Container) ([]control.SessionMount, error) {
	return nil, nil
}
