package vm

import (
	"compress/gzip"
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"berth/test/testutil/archive"
	"berth/test/testutil/registry"
)

// Registry returns the VM's registry. The first call starts it.
func (v *VM) Registry() *registry.Registry {
	if v.registry == nil {
		v.registry = registry.New(v.T)
	}
	return v.registry
}

// BuildAppArchive returns a tar archive that contains the app binary as "app".
func BuildAppArchive() ([]byte, error) {
	program, err := os.ReadFile(BinaryPath("app"))
	if err != nil {
		return nil, err
	}
	return archive.Tar(archive.File("app", string(program))), nil
}

// BuildAppImage returns the image b with an additional layer that contains the app binary as /app.
func BuildAppImage(b registry.Busybox) (v1.Image, error) {
	archive, err := BuildAppArchive()
	if err != nil {
		return nil, err
	}
	image, err := b.Build()
	if err != nil {
		return nil, err
	}
	layer := registry.NewLayer(archive, tarball.WithCompressionLevel(gzip.NoCompression))
	return mutate.AppendLayers(image, layer)
}

// PushAppImage pushes the result of BuildAppImage under a name such as "app:2", and returns its reference and digest.
func (v *VM) PushAppImage(nameAndTag string, b registry.Busybox) (ref, digest string) {
	v.T.Helper()
	image, err := BuildAppImage(b)
	v.RequireNoError(err)
	digest, err = v.Registry().Push(nameAndTag, image)
	v.RequireNoError(err)
	return v.Registry().Ref(nameAndTag), digest
}

// DefaultImage returns the reference of "app:1", an app image without customization. The first call pushes it.
func (v *VM) DefaultImage() string {
	v.T.Helper()
	if v.defaultImage == "" {
		v.defaultImage, _ = v.PushAppImage("app:1", registry.Busybox{})
	}
	return v.defaultImage
}
