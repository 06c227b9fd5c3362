// Package archive builds archives in memory. It panics on an entry that the format cannot represent.
package archive

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"cmp"
	"compress/gzip"
	"io"

	"github.com/klauspost/compress/zstd"

	"berth/test/testutil"
)

// Entry is one member of an archive. Its type defaults to a regular file, its mode to 0755, and its size is that of Body.
type Entry struct {
	tar.Header
	Body string
}

// File returns the entry of a regular file.
func File(name, body string) Entry { return Entry{tar.Header{Name: name}, body} }

func (e Entry) buildHeader() *tar.Header {
	e.Mode = cmp.Or(e.Mode, 0o755)
	e.Size = int64(len(e.Body))
	return &e.Header
}

// Tar returns an uncompressed tar.
func Tar(entries ...Entry) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, e := range entries {
		if err := w.WriteHeader(e.buildHeader()); err != nil {
			panic(err)
		}
		_, _ = io.WriteString(w, e.Body) // writes to a bytes.Buffer do not fail
	}
	w.Close()
	return out.Bytes()
}

// Zip returns a zip of files, directories and symbolic links.
func Zip(entries ...Entry) []byte {
	var out bytes.Buffer
	w := zip.NewWriter(&out)
	for _, e := range entries {
		header := &zip.FileHeader{Name: e.Name, Method: zip.Deflate}
		header.SetMode(e.buildHeader().FileInfo().Mode())
		testutil.MustGet(io.WriteString(testutil.MustGet(w.CreateHeader(header)), e.Body+e.Linkname))
	}
	w.Close()
	return out.Bytes()
}

// Gzip compresses data.
func Gzip(data []byte) []byte {
	var out bytes.Buffer
	return compressInto(&out, gzip.NewWriter(&out), data)
}

// Zstd compresses data.
func Zstd(data []byte) []byte {
	var out bytes.Buffer
	return compressInto(&out, testutil.MustGet(zstd.NewWriter(&out)), data)
}

func compressInto(out *bytes.Buffer, w io.WriteCloser, data []byte) []byte {
	testutil.MustGet(w.Write(data))
	w.Close()
	return out.Bytes()
}
