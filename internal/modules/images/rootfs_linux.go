package images

import "berth/internal/supervisor/oci"

// WithStoredImage mounts the stored image with the given digest read-only at mountPoint, and calls use on the only thread that
// sees the mount. It downloads nothing.
func (m *Module) WithStoredImage(digest, mountPoint string, use func() error) error {
	img, err := m.store.Get(digest)
	if err != nil {
		return err
	}
	defer img.Release()
	return oci.Rootfs{Layers: img.LayerDirs}.WithMount(mountPoint, nil, use)
}
