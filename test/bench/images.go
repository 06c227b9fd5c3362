//go:build linux

package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"

	"github.com/google/go-containerregistry/pkg/compression"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"berth/test/testutil/archive"
	"berth/test/testutil/registry"
)

// imageName identifies a benchmark image and is the name of its repository.
type imageName string

const (
	helperImage  imageName = "helper"
	linesImage   imageName = "lines"
	tinyImage    imageName = "tiny"
	typicalImage imageName = "debian"
	largeImage   imageName = "large"
	hugeImage    imageName = "huge"
	layersImage  imageName = "layers"
	filesImage   imageName = "files"
	zstdImage    imageName = "zstd"
)

// image describes an image in the benchmark's registry.
type image struct {
	ref, title string
	// nginx is true if the image's own command serves port 80. All other images contain the test app at /app.
	nginx  bool
	layers []v1.Layer
}

// ensureImage builds and pushes the named image unless the registry, which persists between runs, already has it.
func (f *fixture) ensureImage(repository imageName) (image, error) {
	nameAndTag := fmt.Sprintf("%s:%.6x", repository, sha256.Sum256([]byte(f.app)))
	nginx := slices.Contains([]imageName{typicalImage, largeImage, hugeImage, zstdImage}, repository)
	if nginx {
		nameAndTag = string(repository) + ":1"
	}
	published := image{ref: f.registry.Ref(nameAndTag), nginx: nginx}
	ref, err := name.ParseReference(published.ref)
	if err != nil {
		return image{}, err
	}
	if _, err := remote.Head(ref); err != nil {
		fmt.Fprintln(os.Stderr, "Building the image", repository)
		built, err := f.buildImage(repository)
		if err == nil {
			_, err = f.registry.Push(nameAndTag, built)
		}
		if err != nil {
			return image{}, fmt.Errorf("build image %s: %w", repository, err)
		}
	}
	stored, err := remote.Image(ref)
	if err == nil {
		published.layers, err = stored.Layers()
	}
	if err != nil {
		return image{}, err
	}
	size, err := published.downloadLayers() // also loads the blobs into the page cache
	published.title = fmt.Sprintf("%.0f MB%s", float64(size)/1e6, map[imageName]string{
		hugeImage: " in one layer", layersImage: " in 40 layers", filesImage: " in 100,000 files", zstdImage: " of zstd",
	}[repository])
	return published, err
}

// downloadLayers reads the compressed layers and returns their total size in bytes.
func (i image) downloadLayers() (total int64, err error) {
	for _, layer := range i.layers {
		blob, err := layer.Compressed()
		if err != nil {
			return 0, err
		}
		n, err := io.Copy(io.Discard, blob)
		if err := errors.Join(err, blob.Close()); err != nil {
			return 0, err
		}
		total += n
	}
	return total, nil
}

func (f *fixture) buildImage(repository imageName) (v1.Image, error) {
	app := newGzipLayer(archive.File("app", f.app))
	switch repository {
	case helperImage: // shares no layer with another image
		return registry.NewImage(v1.Config{}, newGzipLayer(archive.File("app", f.app), archive.File("helper", "")))
	case linesImage:
		return registry.Busybox{Files: map[string]string{"app": f.app, "lines": generateLogLines()}}.Build()
	case tinyImage:
		return registry.NewImage(v1.Config{}, app)
	case hugeImage:
		return transformFixture(largeImage, flattenLayers)
	case zstdImage:
		return transformFixture(typicalImage, recompressWithZstd)
	case layersImage, filesImage:
		files, err := loadPythonFiles()
		if err != nil {
			return nil, err
		}
		if repository == filesImage {
			return registry.NewImage(v1.Config{}, app, newGzipLayer(generateSmallFiles(files)...))
		}
		layers := []v1.Layer{app}
		for i := range 39 {
			layers = append(layers, newGzipLayer(files[i*len(files)/39:(i+1)*len(files)/39]...))
		}
		return registry.NewImage(v1.Config{}, layers...)
	default:
		return registry.LoadFixture(string(repository))
	}
}

// newGzipLayer returns a layer that is compressed at the level that `docker push` uses.
func newGzipLayer(entries ...archive.Entry) v1.Layer {
	return registry.NewLayer(archive.Tar(entries...), tarball.WithCompressionLevel(gzip.DefaultCompression))
}

func loadFixtureImage(repository imageName) (v1.Config, []v1.Layer, error) {
	source, err := registry.LoadFixture(string(repository))
	if err != nil {
		return v1.Config{}, nil, err
	}
	file, err := source.ConfigFile()
	if err != nil {
		return v1.Config{}, nil, err
	}
	layers, err := source.Layers()
	return file.Config, layers, err
}

// transformFixture returns the named fixture image with transform applied to its layers.
func transformFixture(repository imageName, transform func([]v1.Layer) ([]v1.Layer, error)) (v1.Image, error) {
	config, layers, err := loadFixtureImage(repository)
	if err == nil {
		layers, err = transform(layers)
	}
	if err != nil {
		return nil, err
	}
	return registry.NewImage(config, layers...)
}

// flattenLayers merges the first four layers (Debian, nginx, Python and the compiler) into one.
func flattenLayers(layers []v1.Layer) ([]v1.Layer, error) {
	lower, err := registry.NewImage(v1.Config{}, layers[:4]...)
	if err != nil {
		return nil, err
	}
	flat := mutate.Extract(lower)
	defer flat.Close()
	data, err := io.ReadAll(flat)
	return []v1.Layer{registry.NewLayer(data, tarball.WithCompressionLevel(gzip.DefaultCompression))}, err
}

func recompressWithZstd(layers []v1.Layer) (compressed []v1.Layer, err error) {
	for _, layer := range layers {
		data, err := readUncompressed(layer)
		if err != nil {
			return nil, err
		}
		compressed = append(compressed, registry.NewLayer(data, tarball.WithCompression(compression.ZStd),
			tarball.WithCompressionLevel(3), tarball.WithMediaType(types.OCILayerZStd)))
	}
	return compressed, nil
}

func readUncompressed(layer v1.Layer) ([]byte, error) {
	stream, err := layer.Uncompressed()
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	return io.ReadAll(stream)
}

// loadPythonFiles returns the non-empty regular files of the Python layer of typicalImage.
func loadPythonFiles() (files []archive.Entry, err error) {
	_, layers, err := loadFixtureImage(typicalImage)
	if err != nil {
		return nil, err
	}
	data, err := readUncompressed(layers[2])
	if err != nil {
		return nil, err
	}
	for entries := tar.NewReader(bytes.NewReader(data)); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return files, nil
		} else if err != nil {
			return nil, err
		}
		body, _ := io.ReadAll(entries) // the following call to Next returns the same error
		if header.Typeflag == tar.TypeReg && len(body) > 0 {
			files = append(files, archive.Entry{Header: *header, Body: string(body)})
		}
	}
}

// generateSmallFiles returns 100,000 files, 50 per directory. Each is a random slice of up to 2 KB of one of files.
func generateSmallFiles(files []archive.Entry) (entries []archive.Entry) {
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 100_000 {
		dir := fmt.Sprintf("modules/%d/", i/50)
		if i%50 == 0 {
			entries = append(entries, archive.Entry{Typeflag: tar.TypeDir, Name: dir})
		}
		entry := files[random.IntN(len(files))]
		entry.Name = fmt.Sprint(dir, i)
		entry.Body = entry.Body[random.IntN(len(entry.Body)):]
		entry.Body = entry.Body[:min(len(entry.Body), 1+random.IntN(2000))]
		entries = append(entries, entry)
	}
	return entries
}
