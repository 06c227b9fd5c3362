package unpack

import (
	"archive/tar"
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// impliedXattr marks a directory that has no entry in its layer. On the layer's root, it means that there is such a
// directory. Overlayfs hides this namespace from containers, and ExtractLayer drops it from archives.
const impliedXattr = "trusted.overlay.berth.implied"

// markImpliedDirs sets impliedXattr below dir, and reports whether it did.
func (t *tree) markImpliedDirs(dir *dirNode) (bool, error) {
	hasImplied := !dir.hasEntry && dir != t.rootNode
	for _, child := range dir.children {
		childHasImplied, err := t.markImpliedDirs(child)
		if err != nil {
			return false, err
		}
		hasImplied = hasImplied || childHasImplied
	}
	if !hasImplied || dir.hasEntry {
		return hasImplied, nil
	}
	handle, err := t.openNode(dir)
	if err != nil {
		return false, err
	}
	return true, setXattrs(int(handle), map[string]string{impliedXattr: "y"})
}

// BuildParentsLayer returns a tar archive that belongs on top of layerDirs, which are lowest first, or nil if none is needed.
//
// Overlayfs shows a directory with the attributes of its topmost layer, but one that a layer only implies must keep those
// of the layer below. A layer is extracted without its lower layers and shared between images, so the archive corrects that.
func BuildParentsLayer(layerDirs []string) ([]byte, error) {
	var stack []layerDir
	for _, dir := range slices.Backward(layerDirs) {
		stack = append(stack, layerDir{path: dir, layerHasImplied: hasXattr(dir, impliedXattr)})
	}
	headers, err := listCorrections("", stack)
	if err != nil || len(headers) == 0 {
		return nil, err
	}
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for _, header := range headers {
		if err := writer.WriteHeader(header); err != nil {
			return nil, err
		}
	}
	err = writer.Close()
	return archive.Bytes(), err
}

// layerDir is one layer's part of a merged directory.
type layerDir struct {
	path            string
	layerHasImplied bool
	// info is nil for the root.
	info fs.FileInfo
}

// listCorrections returns the headers for the subdirectories of dir that need other attributes, and for their ancestors
// below dir. stack has the parts of dir, topmost first.
func listCorrections(dir string, stack []layerDir) ([]*tar.Header, error) {
	names := map[string]bool{}
	for _, part := range stack[:max(len(stack)-1, 0)] {
		if !part.layerHasImplied {
			continue
		}
		entries, err := os.ReadDir(part.path)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if entry.IsDir() {
				names[entry.Name()] = true
			}
		}
	}
	var headers []*tar.Header
	for _, name := range slices.Sorted(maps.Keys(names)) {
		parts, visibleCount, err := lookupDirParts(stack, name)
		if err != nil {
			return nil, err
		} else if len(parts) == 0 {
			continue
		}
		descendants, err := listCorrections(path.Join(dir, name), parts[:visibleCount])
		if err != nil {
			return nil, err
		}
		index := slices.IndexFunc(parts, func(part layerDir) bool { return !hasXattr(part.path, impliedXattr) })
		shown, expected := newDirHeader(dir, parts[0].info), newDirHeader(dir, parts[max(index, 0)].info)
		if len(descendants) > 0 || shown.Mode != expected.Mode || shown.Uid != expected.Uid || shown.Gid != expected.Gid {
			headers = append(append(headers, expected), descendants...)
		}
	}
	return headers, nil
}

// lookupDirParts returns the directories called name in stack, down to the first other kind of file. The entries of those
// from visibleCount on are hidden by an opaque directory.
func lookupDirParts(stack []layerDir, name string) (parts []layerDir, visibleCount int, err error) {
	isHidden := false
	for _, part := range stack {
		part.path = filepath.Join(part.path, name)
		part.info, err = os.Lstat(part.path)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENAMETOOLONG) {
			continue
		} else if err != nil {
			return nil, 0, err
		}
		if !part.info.IsDir() {
			break
		}
		parts = append(parts, part)
		if !isHidden {
			visibleCount++
		}
		isHidden = isHidden || hasXattr(part.path, opaqueXattr)
	}
	return parts, visibleCount, nil
}

func newDirHeader(parent string, info fs.FileInfo) *tar.Header {
	stat := info.Sys().(*syscall.Stat_t)
	return &tar.Header{
		Typeflag: tar.TypeDir, Name: path.Join(parent, info.Name()) + "/",
		Mode: int64(stat.Mode & 0o7777), Uid: int(stat.Uid), Gid: int(stat.Gid), ModTime: info.ModTime(),
	}
}

func hasXattr(file, key string) bool {
	_, err := unix.Lgetxattr(file, key, nil)
	return err == nil
}
