package unpack

import (
	"archive/tar"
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
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	whiteoutPrefix = ".wh."
	aufsPrefix     = ".wh..wh."
	opaqueMarker   = ".wh..wh..opq"
	opaqueXattr    = "trusted.overlay.opaque"
)

// ExtractLayer extracts an image layer (a plain, gzip or zstd tar) as an overlayfs lower directory. dir must be empty or
// missing. It reads r to EOF and requires root.
func ExtractLayer(ctx context.Context, r io.Reader, dir string, opts LayerOptions) (LayerInfo, error) {
	t, err := newTree(ctx, dir, opts.Limits)
	if err != nil {
		return LayerInfo{}, err
	}
	defer t.close()
	t.isLayer = true
	t.impliedAttrs.owner = &Owner{}
	t.linkLower = func(target string, parentHandle dirHandle, name string) error {
		source := findInLowerLayers(opts.LowerDirs, target)
		if source == "" {
			return fmt.Errorf("%w: %.200q", ErrMissingLinkTarget, target)
		}
		return parentHandle.createHardLink(name, unix.AT_FDCWD, source)
	}
	err = t.readTar(sourceReader{r}, t.addToLayer)
	if err == nil {
		_, err = t.markImpliedDirs(t.rootNode)
	}
	if err := t.finishExtraction(err); err != nil {
		return LayerInfo{}, err
	}
	return LayerInfo{DiskBytes: t.limits.diskBytes}, nil
}

func (t *tree) addToLayer(header *tar.Header, content io.Reader) error {
	if strings.HasPrefix(path.Base(header.Name), whiteoutPrefix) {
		return t.addWhiteout(header)
	}
	const maxID = 1<<32 - 2
	if min(header.Uid, header.Gid) < 0 || int64(max(header.Uid, header.Gid)) > maxID {
		return fmt.Errorf("owner %d:%d is out of range", header.Uid, header.Gid)
	}
	attrs := fileAttrs{
		mode:  uint32(header.Mode) & 0o7777,
		owner: &Owner{header.Uid, header.Gid},
		atime: header.AccessTime,
		mtime: header.ModTime,
	}
	for record, value := range header.PAXRecords {
		// Drop trusted.overlay.* attributes, which overlayfs would interpret, for example as a redirect to another directory.
		if key, ok := strings.CutPrefix(record, "SCHILY.xattr."); ok && !strings.HasPrefix(key, "trusted.overlay.") {
			if attrs.xattrs == nil {
				attrs.xattrs = map[string]string{}
			}
			attrs.xattrs[key] = value
		}
	}
	return t.addEntry(header, attrs, content)
}

// addWhiteout hides a path of the lower layers. It never hides an entry of this layer.
func (t *tree) addWhiteout(header *tar.Header) error {
	parent, marker, err := t.locateEntry(header)
	if err != nil {
		return err
	}
	name := strings.TrimPrefix(marker, whiteoutPrefix)
	switch dir := parent.children[name]; {
	case marker == opaqueMarker:
		return t.makeOpaque(parent)
	case strings.HasPrefix(marker, aufsPrefix):
		return nil
	case name == "" || name == "." || name == "..":
		return errors.New("whiteout has no valid file name")
	case dir != nil:
		return t.makeOpaque(dir)
	}
	if err := t.waitForName(parent, name); err != nil {
		return err
	}
	parentHandle, err := t.openNode(parent)
	if err != nil {
		return err
	}
	if err := unix.Mknodat(int(parentHandle), name, unix.S_IFCHR, 0); !errors.Is(err, fs.ErrExist) {
		return os.NewSyscallError("mknod", err)
	}
	return nil
}

func (t *tree) makeOpaque(dir *dirNode) error {
	parentHandle, err := t.openNode(dir)
	if err != nil {
		return err
	}
	return os.NewSyscallError("mark opaque", unix.Fsetxattr(int(parentHandle), opaqueXattr, []byte("y"), 0))
}

func isWhiteout(info fs.FileInfo) bool {
	return info.Mode()&fs.ModeCharDevice != 0 && info.Sys().(*syscall.Stat_t).Rdev == 0
}

// findInLowerLayers returns the file that overlayfs would expose at target, or "". It follows no symbolic link.
func findInLowerLayers(layers []string, target string) string {
	names := strings.Split(path.Clean("/" + target)[1:], "/")
	for _, file := range slices.Backward(layers) {
		opaque := false
		for i, name := range names {
			file = filepath.Join(file, name)
			info, err := os.Lstat(file)
			if err != nil {
				break
			}
			if last := i == len(names)-1; last == info.IsDir() || isWhiteout(info) {
				return ""
			} else if last {
				return file
			}
			opaque = opaque || hasXattr(file, opaqueXattr)
		}
		if opaque {
			break
		}
	}
	return ""
}
