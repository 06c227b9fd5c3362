package filecopy

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"berth/internal/platform/rootdir"
)

const (
	// maxDepth limits the recursion, and the number of open directories.
	maxDepth    = 512
	bufferBytes = 256 << 10
)

// archiver writes one tar stream.
type archiver struct {
	ctx     context.Context
	writer  *tar.Writer
	options Options
	// destinationInfo, unless nil, is the directory into which the stream is being extracted.
	destinationInfo fs.FileInfo
	linkNames       map[fileID]string
}

// writeArchive writes src to output, under name.
func writeArchive(ctx context.Context, output io.Writer, src source, name string, destinationInfo fs.FileInfo, options Options) error {
	buffered := bufio.NewWriterSize(output, bufferBytes)
	a := archiver{
		ctx: ctx, writer: tar.NewWriter(buffered), options: options, destinationInfo: destinationInfo, linkNames: map[fileID]string{},
	}
	if err := a.addEntry(src.dir, src.entry, name, src.info); err != nil {
		return err
	}
	if err := a.writer.Close(); err != nil {
		return err
	}
	return buffered.Flush()
}

// addEntry adds the file entry of dir, which info describes, as name.
func (a *archiver) addEntry(dir *os.Root, entry, name string, info fs.FileInfo) error {
	switch {
	case a.ctx.Err() != nil:
		return a.ctx.Err()
	case info.IsDir():
		return a.addDirectory(dir, entry, name, info)
	case info.Mode().IsRegular():
		return describePathError(name, a.addFile(dir, entry, name))
	case isLink(info):
		target, err := dir.Readlink(entry)
		if err != nil {
			return describePathError(name, err)
		}
		return a.writeHeader(info, name, filepath.ToSlash(target))
	case info.Mode()&fs.ModeNamedPipe != 0:
		return a.writeHeader(info, name, "")
	}
	a.options.OnSkip(name, "it is a socket or a device")
	return nil
}

func (a *archiver) addDirectory(parent *os.Root, entry, name string, info fs.FileInfo) error {
	if a.destinationInfo != nil && os.SameFile(info, a.destinationInfo) {
		return fmt.Errorf("%q: cannot copy a directory into itself", name)
	}
	if strings.Count(name, "/") > maxDepth {
		return fmt.Errorf("the source has more than %d levels of directories", maxDepth)
	}
	dir, err := rootdir.OpenSubdir(parent, entry)
	if err != nil {
		return describePathError(name, err)
	}
	defer dir.Close()
	children, err := a.listChildren(dir, name)
	if err != nil {
		return describePathError(name, err)
	}
	if err := a.writeHeader(info, name+"/", ""); err != nil {
		return err
	}
	for _, child := range children {
		childName := path.Join(name, child)
		childInfo, err := dir.Lstat(child)
		if err = describePathError(childName, err); err == nil {
			err = a.addEntry(dir, child, childName, childInfo)
		}
		// A file that was deleted after the listing is omitted. Nothing of it has been written.
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (a *archiver) listChildren(dir *os.Root, name string) ([]string, error) {
	file, err := dir.Open(".")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if rootdir.IsKernelFilesystem(file) {
		a.options.OnSkip(name, "the kernel generates its content")
		return nil, nil
	}
	children, err := file.Readdirnames(0)
	slices.Sort(children)
	return slices.Compact(children), err
}

// addFile copies as many bytes as the file has when it is opened.
func (a *archiver) addFile(dir *os.Root, entry, name string) error {
	file, err := rootdir.OpenRegular(dir, entry, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if id, hasLinks := getFileID(info); hasLinks {
		if firstName, isKnown := a.linkNames[id]; isKnown {
			return a.writeHeader(info, name, firstName)
		}
		a.linkNames[id] = name
	}
	if err := a.writeHeader(info, name, ""); err != nil {
		return err
	}
	_, err = io.CopyN(a.writer, contextReader{a.ctx, file}, info.Size())
	if errors.Is(err, io.EOF) {
		return errors.New("the file was truncated during the copy")
	}
	return err
}

// writeHeader writes a hard link if info is a regular file and linkName is set.
func (a *archiver) writeHeader(info fs.FileInfo, name, linkName string) error {
	header, err := tar.FileInfoHeader(anonymousFileInfo{info}, linkName)
	if err != nil {
		return describePathError(name, err)
	}
	header.Name = name
	header.Format = tar.FormatPAX // The other formats round times to seconds.
	header.AccessTime = time.Time{}
	header.ChangeTime = time.Time{}
	if info.Mode().IsRegular() && linkName != "" {
		header.Typeflag = tar.TypeLink
		header.Linkname = linkName
		header.Size = 0
	}
	return a.writer.WriteHeader(header)
}

// anonymousFileInfo omits the names of owners, because the host's names do not apply to a container's IDs.
type anonymousFileInfo struct{ fs.FileInfo }

func (anonymousFileInfo) Uname() (string, error) { return "", nil }

func (anonymousFileInfo) Gname() (string, error) { return "", nil }
