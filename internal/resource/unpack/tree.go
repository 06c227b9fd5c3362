package unpack

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"berth/internal/platform/fsutil"
)

// fileAttrs is the metadata of an entry.
type fileAttrs struct {
	mode         uint32
	owner        *Owner    // nil keeps the owner that the file is created with
	atime, mtime time.Time // if mtime is zero, neither is set
	xattrs       map[string]string
}

// tree is the directory that is being extracted to. It starts empty and has no other writer, so its nodes are exactly the
// real directories in it, and a path of nodes contains no symbolic link.
type tree struct {
	rootPath     string
	rootNode     *dirNode
	impliedAttrs fileAttrs // for a parent directory that has no entry of its own
	limits       limitTracker
	buffer       *[chunkSize]byte
	files        fileCreator

	// isLayer enables image layer semantics: symbolic links resolve as if rootPath were /, and whiteouts apply.
	isLayer bool
	// linkLower creates a hard link whose target is not in the tree.
	linkLower func(target string, parentHandle dirHandle, name string) error

	openDirs []*dirNode // the open directories from rootNode down to the current one, indexed by depth
	lastPath string     // the parent directory of the previous entry, before symbolic links are resolved
	lastNode *dirNode
	// lastPathHasLink is set if lastPath contains a symbolic link, which an entry in that directory could replace.
	lastPathHasLink bool

	batches batchQueue
}

func newTree(ctx context.Context, dir string, limits Limits) (*tree, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	if names, err := os.ReadDir(dir); err != nil {
		return nil, err
	} else if len(names) > 0 {
		return nil, fmt.Errorf("%s is not empty", dir)
	}
	root, err := openRoot(dir)
	if err != nil {
		return nil, err
	}
	t := &tree{rootPath: dir, impliedAttrs: fileAttrs{mode: 0o755}, limits: newLimitTracker(ctx, dir, limits)}
	t.batches.pendingNames = map[entryID]bool{}
	t.rootNode = &dirNode{attrs: t.impliedAttrs, handle: root}
	t.openDirs = []*dirNode{t.rootNode}
	t.buffer = chunkPool.Get().(*[chunkSize]byte)
	t.linkLower = func(target string, _ dirHandle, _ string) error {
		return fmt.Errorf("hard link target %.200q is missing", target)
	}
	return t, nil
}

func (t *tree) close() {
	t.batches.discardAll()
	t.closeDirsFrom(0)
	chunkPool.Put(t.buffer)
}

// addEntry creates one entry. As in tar, a later entry replaces an earlier one with the same name.
func (t *tree) addEntry(header *tar.Header, attrs fileAttrs, content io.Reader) error {
	parent, name, err := t.locateEntry(header)
	if err != nil {
		return err
	}
	if header.Typeflag == tar.TypeDir {
		return t.addDir(parent, name, attrs)
	}
	if name == "" {
		return errors.New("the root entry must be a directory")
	}

	if t.canBatch(header, attrs, parent, name) {
		return t.addToBatch(parent, smallFile{name: strings.Clone(name), attrs: attrs}, int(header.Size), content)
	}

	var create func(parentHandle dirHandle) error
	switch header.Typeflag {
	case tar.TypeReg, tar.TypeCont, tar.TypeGNUSparse:
		create = func(parentHandle dirHandle) error {
			return t.files.createFile(parentHandle, name, attrs, func(w io.Writer) error {
				_, err := t.copyContent(w, content)
				return err
			})
		}
	case tar.TypeSymlink:
		if header.Linkname == "" {
			return errors.New("symbolic link has no target")
		}
		create = func(parentHandle dirHandle) error { return parentHandle.createSymlink(name, header.Linkname, attrs) }
	case tar.TypeLink:
		switch source, err := t.resolveLinkSource(header.Linkname); {
		case errors.Is(err, fs.ErrNotExist):
			create = func(parentHandle dirHandle) error { return t.linkLower(header.Linkname, parentHandle, name) }
		case err != nil:
			return err
		case source == parent.joinPath(name):
			return nil // GNU tar stores a file that is listed twice as a hard link to itself
		case strings.HasPrefix(source, parent.joinPath(name)+"/"):
			return errors.New("hard link would replace the directory that contains its target")
		default:
			create = func(parentHandle dirHandle) error {
				return parentHandle.createHardLink(name, t.rootNode.handle, source)
			}
		}
	case tar.TypeChar, tar.TypeBlock, tar.TypeFifo:
		create = func(parentHandle dirHandle) error { return parentHandle.createDevice(name, header, attrs) }
	default:
		return fmt.Errorf("unknown type %q", header.Typeflag)
	}
	return t.createOrReplace(parent, name, create)
}

// locateEntry counts the entry against the limits and returns its parent directory and base name. The name is empty for
// the root itself.
func (t *tree) locateEntry(header *tar.Header) (parent *dirNode, name string, err error) {
	if err := t.limits.countEntry(header.Size); err != nil {
		return nil, "", err
	}
	dir, name, err := splitEntryPath(header.Name)
	if err != nil {
		return nil, "", err
	}
	if t.lastNode == nil || dir != t.lastPath {
		parent, err = t.resolveDir(dir, true)
		if err != nil {
			return nil, "", err
		}
		t.lastPath = dir
		t.lastNode = parent
		t.lastPathHasLink = parent.joinPath("") != dir
	}
	return t.lastNode, name, nil
}

func (t *tree) addDir(parent *dirNode, name string, attrs fileAttrs) error {
	if name == "" {
		return nil // the archive does not control the attributes of the root
	}
	dir := parent.children[name]
	if dir == nil {
		var err error
		dir, err = t.createDir(parent, name)
		if err != nil {
			return err
		}
	}
	dir.attrs = attrs
	dir.hasEntry = true
	if len(attrs.xattrs) == 0 {
		return nil
	}
	if err := t.waitForBatches(); err != nil { // a default ACL applies only to later entries
		return err
	}
	dir.attrs.xattrs = nil // set them now, because they can be too large to keep in memory
	parentHandle, err := t.openNode(dir)
	if err != nil {
		return err
	}
	return t.files.setDirXattrs(parentHandle, attrs.xattrs)
}

// createOrReplace calls create. If name already exists in parent, it deletes that entry and calls create again.
func (t *tree) createOrReplace(parent *dirNode, name string, create func(parentHandle dirHandle) error) error {
	if err := t.waitForName(parent, name); err != nil {
		return err
	}
	parentHandle, err := t.openNode(parent)
	if err != nil {
		return err
	}
	if err := create(parentHandle); !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := t.waitForBatches(); err != nil { // they may be writing below name
		return err
	}
	if err := fsutil.RemoveAll(filepath.Join(t.rootPath, parent.joinPath(name))); err != nil {
		return err
	}
	delete(parent.children, name)
	t.lastNode = nil
	return create(parentHandle)
}

// resolveLinkSource returns the path of a hard link's target, relative to the root and without symbolic links.
func (t *tree) resolveLinkSource(target string) (string, error) {
	dir, name, err := splitEntryPath(target)
	if err != nil {
		return "", err
	}
	parent, err := t.resolveDir(dir, false)
	if err != nil {
		return "", err
	}
	if err := t.waitForName(parent, name); err != nil {
		return "", err
	}
	source := parent.joinPath(name)
	info, err := os.Lstat(filepath.Join(t.rootPath, source))
	if err == nil && (info.IsDir() || isWhiteout(info)) {
		err = fmt.Errorf("hard link target %.200q is not a file", target)
	}
	return source, err
}

// copyContent is io.Copy with disk space checks. It fills the buffer before writing, so most files take one write(2).
func (t *tree) copyContent(w io.Writer, r io.Reader) (total int64, err error) {
	for err == nil {
		n := 0
		for n < chunkSize && err == nil {
			var read int
			read, err = r.Read(t.buffer[n:])
			n += read
		}
		if n == 0 {
			break
		}
		if err := t.limits.countWritten(n); err != nil {
			return total, err
		}
		if _, err := w.Write(t.buffer[:n]); err != nil {
			return total, err
		}
		total += int64(n)
	}
	if err == io.EOF {
		err = nil
	}
	return total, err
}

// finishExtraction applies the directory attributes if err is nil, and classifies the resulting error. They are applied
// last because, during extraction, a directory must be writable and inaccessible to its final owner, and each new entry
// changes its mtime.
func (t *tree) finishExtraction(err error) error {
	if err == nil {
		err = t.waitForBatches()
	}
	if err == nil {
		err = t.applyDirAttrs(t.rootNode)
	}
	return classifyError(err)
}

func (t *tree) applyDirAttrs(dir *dirNode) error {
	for _, child := range dir.children {
		if err := t.applyDirAttrs(child); err != nil {
			return err
		}
	}
	parentHandle, err := t.openNode(dir)
	if err == nil {
		err = parentHandle.setAttrs(dir.attrs)
	}
	if err != nil {
		return wrapEntryError(dir.joinPath("."), err)
	}
	return nil
}
