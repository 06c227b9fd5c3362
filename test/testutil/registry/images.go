package registry

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"berth/test/testutil"
	"berth/test/testutil/archive"
)

// NewLayer returns a layer for the tar archive data. It is compressed with gzip unless opts select another compression.
func NewLayer(data []byte, opts ...tarball.LayerOption) v1.Layer {
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }
	layer, err := tarball.LayerFromOpener(open, append(opts, tarball.WithCompressedCaching)...)
	if err != nil {
		panic(err) // reading memory does not fail
	}
	return layer
}

// NewImage returns an image for the host's architecture, with layers ordered from lowest to highest. It uses Docker media
// types unless a layer has an OCI media type, because Podman rejects a mix of both.
func NewImage(config v1.Config, layers ...v1.Layer) (v1.Image, error) {
	base, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, Config: config, RootFS: v1.RootFS{Type: "layers"},
	})
	if err != nil {
		return nil, err
	}
	for _, layer := range layers {
		if mediaType, _ := layer.MediaType(); strings.Contains(string(mediaType), types.OCIVendorPrefix) {
			base = mutate.ConfigMediaType(mutate.MediaType(base, types.OCIManifestSchema1), types.OCIConfigJSON)
			break
		}
	}
	return mutate.AppendLayers(base, layers...)
}

// Busybox describes a small image: busybox-static with all its commands in /bin, the users root and nobody, and /tmp.
type Busybox struct {
	// Config is the image config. Cmd defaults to sh if Entrypoint is not set.
	Config v1.Config
	// Files maps paths to the contents of files in a second layer. They are owned by root and have mode 0755.
	Files map[string]string
	// Entries follow Files in that layer.
	Entries []archive.Entry
}

// Build builds the image. Equal Busybox values produce equal digests.
func (b Busybox) Build() (v1.Image, error) {
	base, err := busyboxLayer()
	if err != nil {
		return nil, fmt.Errorf("read busybox (scripts/need busybox-static): %w", err)
	}
	if b.Config.Cmd == nil && b.Config.Entrypoint == nil {
		b.Config.Cmd = []string{"sh"}
	}
	var entries []archive.Entry
	for _, path := range slices.Sorted(maps.Keys(b.Files)) {
		entries = append(entries, archive.File(strings.TrimPrefix(path, "/"), b.Files[path]))
	}
	entries = append(entries, b.Entries...)
	if len(entries) == 0 {
		return NewImage(b.Config, base)
	}
	return NewImage(b.Config, base, NewLayer(archive.Tar(entries...)))
}

var busyboxLayer = sync.OnceValues(func() (v1.Layer, error) {
	const busybox = "/bin/busybox"
	program, err := os.ReadFile(busybox)
	if err != nil {
		return nil, err
	}
	commands, err := exec.Command(busybox, "--list").Output()
	if err != nil {
		return nil, err
	}
	entries := []archive.Entry{
		archive.File("bin/busybox", string(program)),
		archive.File("etc/passwd", "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/home:/bin/false\n"),
		archive.File("etc/group", "root:x:0:\nnogroup:x:65534:\n"),
		{Typeflag: tar.TypeDir, Name: "root/", Mode: 0o700},
		{Typeflag: tar.TypeDir, Name: "tmp/", Mode: 0o1777},
	}
	for command := range strings.FieldsSeq(string(commands)) {
		if command != "busybox" {
			entries = append(entries, archive.Entry{Typeflag: tar.TypeSymlink, Name: "bin/" + command, Linkname: "busybox"})
		}
	}
	return NewLayer(archive.Tar(entries...)), nil
})

// FixtureDir returns the OCI layout in which scripts/test-images stores the image name, such as "debian", with the tag
// latest.
func FixtureDir(name string) string { return filepath.Join(testutil.CacheDir(), "images", name) }

// LoadFixture loads an image that scripts/test-images has built.
func LoadFixture(name string) (v1.Image, error) {
	index, err := layout.ImageIndexFromPath(FixtureDir(name))
	if err != nil {
		return nil, fmt.Errorf("run scripts/test-images first: %w", err)
	}
	manifest, err := index.IndexManifest()
	if err != nil {
		return nil, err
	}
	return index.Image(manifest.Manifests[0].Digest)
}
