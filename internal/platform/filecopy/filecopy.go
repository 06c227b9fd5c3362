// Package filecopy copies files between two filesystems, or to and from a tar stream, by the rules of "docker cp".
//
// An untrusted process may change either side during a copy. Every access goes through an os.Root, so nothing outside the source
// is read and nothing outside the destination directory is written. Symbolic links are copied and not followed.
package filecopy

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Filesystem is one side of a copy. rootdir.Dir and Host implement it.
type Filesystem interface {
	// Resolve returns path without symbolic links.
	Resolve(path string) (string, error)
	Lstat(path string) (fs.FileInfo, error)
	OpenDir(path string) (*os.Root, error)
}

// Host is the Filesystem of this process.
type Host struct{}

// Resolve calls filepath.EvalSymlinks.
func (Host) Resolve(path string) (string, error) { return filepath.EvalSymlinks(path) }

// Lstat calls os.Lstat.
func (Host) Lstat(path string) (fs.FileInfo, error) { return os.Lstat(path) }

// OpenDir opens the directory at path. With the final ".", a FIFO in its place is an error and does not block the call.
func (Host) OpenDir(path string) (*os.Root, error) {
	return os.OpenRoot(path + string(filepath.Separator) + ".")
}

// Location is the source or the destination of a copy.
type Location struct {
	Filesystem Filesystem
	// Path is as the user wrote it. A final separator requires a directory, and a final "/." selects the directory's content.
	Path string
	// FollowLink follows a symbolic link in the last element of Path.
	FollowLink bool
	// WithCredentials, if set, calls its argument with the credentials that apply to Filesystem.
	WithCredentials func(action func() error) error
}

func (l Location) runWithCredentials(action func() error) error {
	if l.WithCredentials == nil {
		return action()
	}
	return l.WithCredentials(action)
}

// Options are the settings of a copy.
type Options struct {
	// PreserveOwner keeps user and group IDs, and the setuid and setgid bits of files. Otherwise the writer owns new files.
	PreserveOwner bool
	// OnSkip is called for each socket, device and kernel directory, none of which is copied. Calls may be concurrent.
	OnSkip func(name, reason string)
}

// Copy copies from to to.
func Copy(ctx context.Context, from, to Location, options Options) error {
	src, err := openSource(from)
	if err != nil {
		return err
	}
	defer src.dir.Close()
	dst, err := openDestination(to, src)
	if err != nil {
		return err
	}
	defer dst.dir.Close()

	reader, writer := io.Pipe()
	writeErr := make(chan error, 1)
	go func() {
		err := from.runWithCredentials(func() error { return writeArchive(ctx, writer, src, dst.name, dst.info, options) })
		writer.CloseWithError(err)
		writeErr <- err
	}()
	extractErr := to.runWithCredentials(func() error { return extractArchive(ctx, reader, dst.dir, options) })
	reader.Close()
	if err := <-writeErr; err != nil && !errors.Is(err, io.ErrClosedPipe) {
		return err
	}
	return extractErr
}

// Archive writes from to output as a tar stream.
func Archive(ctx context.Context, from Location, output io.Writer, options Options) error {
	src, err := openSource(from)
	if err != nil {
		return err
	}
	defer src.dir.Close()
	return from.runWithCredentials(func() error { return writeArchive(ctx, output, src, src.name, nil, options) })
}

// Extract extracts the tar stream input, which may be compressed with gzip or bzip2, into the existing directory to.
func Extract(ctx context.Context, input io.Reader, to Location, options Options) error {
	return to.runWithCredentials(func() error {
		resolved, err := to.Filesystem.Resolve(to.Path)
		if err != nil {
			return describePathError(to.Path, err)
		}
		dir, err := to.Filesystem.OpenDir(resolved)
		if err != nil {
			return describePathError(to.Path, err)
		}
		defer dir.Close()
		stream, err := decompressStream(input)
		if err != nil {
			return err
		}
		return extractArchive(ctx, stream, dir, options)
	})
}

// contextReader ends a long copy when ctx is done.
type contextReader struct {
	ctx    context.Context
	reader io.Reader
}

func (r contextReader) Read(buffer []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.reader.Read(buffer)
}
