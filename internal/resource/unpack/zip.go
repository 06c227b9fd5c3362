package unpack

import (
	"archive/tar"
	"archive/zip"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/flate"
)

// readZip calls add for each entry of a zip archive. The central directory is at the end, so r is first copied to disk.
func (t *tree) readZip(r io.Reader, add addFunc) error {
	tempFile, err := os.CreateTemp(filepath.Dir(t.rootPath), ".zip-")
	if err != nil {
		return err
	}
	defer os.Remove(tempFile.Name())
	defer tempFile.Close()
	size, err := t.copyContent(tempFile, io.LimitReader(r, t.limits.MaxBytes+1))
	if err != nil {
		return err
	} else if size > t.limits.MaxBytes {
		return t.limits.newSizeError()
	}

	archive, err := zip.NewReader(tempFile, size)
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) {
		return err
	}
	archive.RegisterDecompressor(zip.Deflate, flate.NewReader)
	for _, file := range archive.File {
		if err := addZipEntry(file, add); err != nil {
			return wrapEntryError(file.Name, err)
		}
	}
	return nil
}

func addZipEntry(file *zip.File, add addFunc) error {
	content, err := file.Open()
	if err != nil {
		return err
	}
	defer content.Close()
	header := &tar.Header{
		Typeflag: tar.TypeReg,
		Name:     strings.ReplaceAll(file.Name, `\`, "/"), // PowerShell writes backslashes
		Size:     int64(file.UncompressedSize64),
		Mode:     int64(file.Mode().Perm()),
		ModTime:  file.Modified,
	}
	const madeOnUnix, madeOnMac = 3, 19
	if system := file.CreatorVersion >> 8; system != madeOnUnix && system != madeOnMac || header.Mode == 0 {
		header.Mode = 0o755 // the archive has no Unix modes, so any file may be a program
	}
	switch {
	case file.Mode().IsDir() || strings.HasSuffix(header.Name, "/"):
		header.Typeflag = tar.TypeDir
	case file.Mode()&fs.ModeSymlink != 0:
		target, err := io.ReadAll(io.LimitReader(content, 4096)) // one byte more than symlink(2) accepts
		if err != nil {
			return err
		}
		header.Typeflag = tar.TypeSymlink
		header.Linkname = string(target)
	}
	return add(header, content)
}
