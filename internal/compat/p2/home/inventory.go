package home

import (
	"berth/internal/api/usageapi"
	"berth/internal/platform/fsutil"
	"berth/internal/pod"
)

// ListStoredItems returns one item per home.
func (m *Manager) ListStoredItems() (items []usageapi.StoredItem, err error) {
	dirs, err := fsutil.ListNames(m.dir)
	for _, dir := range dirs {
		if name, err := pod.ParseName(dir); err == nil {
			items = append(items, usageapi.StoredItem{
				Kind: usageapi.KindHome, Name: dir, Owners: []pod.Name{name}, Paths: []string{m.homePath(name)},
			})
		}
	}
	return items, err
}
