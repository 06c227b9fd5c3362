package filecopy

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"berth/internal/platform/rootdir"
)

// extractor extracts one tar stream into root.
type extractor struct {
	root    *os.Root
	options Options
	// checkedDirs has the names that were found to be directories, and not links to one.
	checkedDirs map[string]bool
	// dirHeaders are applied last, because a mode may forbid writing and each new file changes its directory's time.
	dirHeaders []*tar.Header
}

func decompressStream(input io.Reader) (io.Reader, error) {
	buffered := bufio.NewReaderSize(input, bufferBytes)
	magic, _ := buffered.Peek(10) // A shorter stream is not an archive, which the tar reader reports.
	switch {
	case bytes.HasPrefix(magic, []byte("\x1f\x8b\x08")):
		return gzip.NewReader(buffered)
	case bytes.HasPrefix(magic, []byte("BZh")) && bytes.HasSuffix(magic, []byte("1AY&SY")):
		return bzip2.NewReader(buffered), nil
	}
	return buffered, nil
}

func extractArchive(ctx context.Context, input io.Reader, root *os.Root, options Options) error {
	e := extractor{root: root, options: options, checkedDirs: map[string]bool{".": true}}
	reader := tar.NewReader(contextReader{ctx, input})
	for {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return fmt.Errorf("read the tar stream: %w", err)
		}
		if err := e.extractEntry(header, reader); err != nil {
			return describePathError(header.Name, err)
		}
	}
	for _, header := range slices.Backward(e.dirHeaders) {
		if err := e.applyMetadata(header); err != nil {
			return describePathError(header.Name, err)
		}
	}
	return nil
}

// extractEntry replaces header.Name with its clean form.
func (e *extractor) extractEntry(header *tar.Header, content io.Reader) error {
	switch header.Typeflag {
	case tar.TypeXGlobalHeader:
		return nil
	case tar.TypeChar, tar.TypeBlock:
		e.options.OnSkip(header.Name, "it is a device")
		return nil
	}
	name, err := e.prepareName(header.Name)
	if err != nil {
		return err
	}
	header.Name = name
	if header.Typeflag == tar.TypeDir {
		if name != "." { // The destination keeps its own mode and owner.
			e.dirHeaders = append(e.dirHeaders, header)
		}
		return e.ensureDirectory(name, 0o700)
	}
	if info, err := e.root.Lstat(name); err == nil && info.IsDir() {
		return errors.New("cannot replace a directory with a file")
	}
	removeErr := e.root.Remove(name)
	isRegular := header.Typeflag == tar.TypeReg || header.Typeflag == tar.TypeGNUSparse
	switch {
	case isRegular && (errors.Is(removeErr, syscall.EBUSY) || errors.Is(removeErr, syscall.EROFS)):
		return e.overwriteMountedFile(header, content, removeErr)
	case removeErr != nil && !errors.Is(removeErr, fs.ErrNotExist):
		return removeErr
	case isRegular:
		return e.createFile(header, content)
	}
	return e.createLinkOrFIFO(header)
}

// prepareName returns entryName as a path inside the root, and creates its missing parents.
func (e *extractor) prepareName(entryName string) (string, error) {
	name := filepath.Clean(strings.TrimLeft(entryName, "/"))
	if !filepath.IsLocal(name) {
		return "", fmt.Errorf("%q is outside the destination", entryName)
	}
	return name, e.ensureDirectory(filepath.Dir(name), 0o755)
}

// ensureDirectory creates the directory name with mode, unless it exists. No element of name may be a symbolic link.
func (e *extractor) ensureDirectory(name string, mode fs.FileMode) error {
	if e.checkedDirs[name] {
		return nil
	}
	if err := e.ensureDirectory(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	info, err := e.root.Lstat(name)
	if errors.Is(err, fs.ErrNotExist) {
		err = e.root.Mkdir(name, mode)
	} else if err == nil && !info.IsDir() {
		err = fmt.Errorf("cannot replace the file or symbolic link %q with a directory", name)
	}
	e.checkedDirs[name] = err == nil
	return err
}

func (e *extractor) createFile(header *tar.Header, content io.Reader) error {
	file, err := e.root.OpenFile(header.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return e.writeFile(file, header, content)
}

// overwriteMountedFile writes to a file that is a mount point, and so cannot be replaced. removeErr is the error of that attempt.
func (e *extractor) overwriteMountedFile(header *tar.Header, content io.Reader, removeErr error) error {
	file, err := rootdir.OpenRegular(e.root, header.Name, os.O_WRONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return removeErr
	}
	if err != nil {
		return err
	}
	return e.writeFile(file, header, content)
}

// writeFile closes file. It truncates last, because a mounted file may be the source itself. It sets the owner and the mode through
// the descriptor, so that they cannot reach a file that has since taken the name.
func (e *extractor) writeFile(file *os.File, header *tar.Header, content io.Reader) error {
	_, err := io.Copy(file, content)
	if err == nil {
		err = file.Truncate(header.Size)
	}
	if err == nil {
		err = e.setOwnerAndMode(file, header)
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return e.root.Chtimes(header.Name, time.Time{}, header.ModTime)
}

func (e *extractor) setOwnerAndMode(file *os.File, header *tar.Header) error {
	mode := header.FileInfo().Mode()
	if e.options.PreserveOwner {
		if err := file.Chown(header.Uid, header.Gid); err != nil {
			return err
		}
	} else if !mode.IsDir() {
		mode &^= fs.ModeSetuid | fs.ModeSetgid // They would grant the rights of the new owner, usually root.
	}
	return setFileMode(file, mode)
}

// applyMetadata completes the directory that header describes.
func (e *extractor) applyMetadata(header *tar.Header) error {
	dir, err := e.root.Open(header.Name + string(filepath.Separator) + ".")
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := e.root.Chtimes(header.Name, time.Time{}, header.ModTime); err != nil {
		return err
	}
	return e.setOwnerAndMode(dir, header)
}

func (e *extractor) createLinkOrFIFO(header *tar.Header) (err error) {
	switch header.Typeflag {
	case tar.TypeLink:
		target, err := e.prepareName(header.Linkname)
		if err != nil {
			return err
		}
		return e.root.Link(target, header.Name)
	case tar.TypeSymlink:
		err = e.root.Symlink(header.Linkname, header.Name)
	case tar.TypeFifo:
		err = createFIFO(e.root, header.Name, header.FileInfo().Mode().Perm())
	default:
		err = fmt.Errorf("unsupported tar entry type %q", header.Typeflag)
	}
	if err == nil && e.options.PreserveOwner {
		err = e.root.Lchown(header.Name, header.Uid, header.Gid)
	}
	if err != nil {
		return err
	}
	return setLinkTime(e.root, header.Name, header.ModTime)
}
