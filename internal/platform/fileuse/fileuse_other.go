//go:build !linux

package fileuse

// ListMountedLayers returns no layers, because only Linux mounts them.
func ListMountedLayers() (map[string]bool, error) { return map[string]bool{}, nil }

// ListOpenPaths returns no paths. Windows refuses to rename a directory that a process uses, which protects it.
func ListOpenPaths() (OpenPaths, error) { return nil, nil }
