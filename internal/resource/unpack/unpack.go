// Package unpack extracts image layers and archives into directories.
//
// No entry can write outside the destination through its name, a symbolic link or a hard link. Size, entry count and
// depth are limited, and extraction fails before the disk is full. Memory use grows only with the number of directories
// and the central directory of a zip archive.
//
// Malformed content or an exceeded limit yields an error marked with errdefs.Permanent. That applies only to the bytes
// that were read, so a caller that knows the checksum should read to EOF and verify it first. After any error, the
// caller must delete the destination. Nothing is synced, and the source is not read after a call has returned.
package unpack

import (
	"archive/tar"
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
)

// Owner is a numeric user ID and group ID.
type Owner struct{ UID, GID int }

// ArchiveOptions configures ExtractArchive.
type ArchiveOptions struct {
	Limits
	// Owner, if set, owns every file on Linux. Otherwise the calling user does. Owners in the archive are ignored.
	Owner *Owner
}

// ExtractArchive extracts a zip or a tar (plain, gzip or zstd, detected from the content) into dir, which must be empty or
// missing. It reads r to EOF. It preserves permissions and times, and drops setuid and setgid bits, extended attributes,
// devices and FIFOs. A zip is first copied to a temporary file in the parent of dir.
func ExtractArchive(ctx context.Context, r io.Reader, dir string, opts ArchiveOptions) error {
	t, err := newTree(ctx, dir, opts.Limits)
	if err != nil {
		return err
	}
	defer t.close()
	t.rootNode.attrs.owner = opts.Owner
	t.impliedAttrs.owner = opts.Owner
	add := func(header *tar.Header, content io.Reader) error {
		if header.Typeflag == tar.TypeChar || header.Typeflag == tar.TypeBlock || header.Typeflag == tar.TypeFifo {
			return nil
		}
		return t.addEntry(header, fileAttrs{mode: uint32(header.Mode) & 0o1777, owner: opts.Owner, mtime: header.ModTime}, content)
	}

	source := bufio.NewReader(sourceReader{r})
	magic, err := source.Peek(4)
	switch {
	case errors.Is(err, io.EOF):
		err = errors.New("archive is empty")
	case err != nil:
	case bytes.Equal(magic, []byte("PK\x03\x04")):
		err = t.readZip(source, add)
	default:
		err = t.readTar(source, add)
	}
	return t.finishExtraction(err)
}

// addFunc adds one entry to a tree.
type addFunc func(h *tar.Header, content io.Reader) error

// readTar calls add for each entry of a possibly compressed tar. Reading, decompression and
// file creation run concurrently.
func (t *tree) readTar(r io.Reader, add addFunc) error {
	compressed := startReadahead(r, 1)
	defer compressed.Close()
	decompressor, release, err := openDecompressor(compressed)
	if err != nil {
		return err
	}
	defer release()
	decompressed := startReadahead(decompressor, 4)
	defer decompressed.Close()
	decompressed.onChunk = t.limits.countDecompressed

	entries := tar.NewReader(decompressed)
	for {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.Copy(io.Discard, decompressed) // checksums include the trailing padding
			return err
		} else if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return fmt.Errorf("invalid or truncated tar, tar.gz or tar.zst: %w", err)
		}
		if header.Typeflag == tar.TypeXGlobalHeader {
			continue
		}
		if err := add(header, entries); err != nil {
			return wrapEntryError(header.Name, err)
		}
	}
}
