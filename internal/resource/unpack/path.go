package unpack

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
)

var errPathEscapes = errors.New("path escapes the destination directory")

// dirNode is a real directory in a tree, never a symbolic link.
type dirNode struct {
	name     string
	parent   *dirNode
	depth    int
	children map[string]*dirNode
	attrs    fileAttrs
	hasEntry bool      // false for a parent that the archive only implies
	handle   dirHandle // valid while the node is in tree.openDirs
}

// joinPath returns the path of name in n, relative to the root.
func (n *dirNode) joinPath(name string) string {
	parts := make([]string, n.depth+1)
	parts[n.depth] = name
	for ; n.parent != nil; n = n.parent {
		parts[n.depth-1] = n.name
	}
	return strings.Join(parts, "/")
}

// splitEntryPath cleans an entry name and splits it into directory and base name. As in tar, leading slashes are ignored.
func splitEntryPath(entry string) (dir, name string, err error) {
	if len(entry) > 4096 {
		return "", "", errors.New("path exceeds the limit of 4096 bytes")
	}
	clean := path.Clean(strings.TrimLeft(entry, "/"))
	if clean == "." {
		return "", "", nil
	}
	if !filepath.IsLocal(clean) || os.PathSeparator != '/' && strings.ContainsRune(clean, os.PathSeparator) {
		return "", "", errPathEscapes
	}
	dir, name = path.Split(clean)
	return dir, name, nil
}

// resolveDir returns the directory at the path rest. If create is true, it creates missing directories. It resolves
// symbolic links itself, one component at a time, so the kernel never receives a path that contains one.
func (t *tree) resolveDir(rest string, create bool) (*dirNode, error) {
	current := t.rootNode
	for hops := 0; rest != ""; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		switch child := current.children[name]; {
		case child != nil:
			current = child
		case name == "" || name == ".":
		case name == ".." && current != t.rootNode:
			current = current.parent
		case name == ".." && t.isLayer:
		case name == "..":
			return nil, errPathEscapes
		default:
			target, next, err := t.resolveComponent(current, name, create)
			if err != nil {
				return nil, err
			}
			if next != nil {
				current = next
				continue
			}
			hops++
			if hops > maxLinkHops {
				return nil, errors.New("too many symbolic links")
			}
			if path.IsAbs(target) && !t.isLayer {
				return nil, errPathEscapes
			} else if path.IsAbs(target) {
				current = t.rootNode
			}
			rest = target + "/" + rest
		}
	}
	return current, nil
}

// resolveComponent resolves a name that is not a known subdirectory of current. It returns either the target of a symbolic
// link or a new node.
func (t *tree) resolveComponent(current *dirNode, name string, create bool) (target string, next *dirNode, err error) {
	if err := t.waitForName(current, name); err != nil {
		return "", nil, err
	}
	file := filepath.Join(t.rootPath, current.joinPath(name))
	info, err := os.Lstat(file)
	switch {
	case create && (errors.Is(err, fs.ErrNotExist) || err == nil && isWhiteout(info)):
		if err := t.limits.countEntry(0); err != nil {
			return "", nil, err
		}
		next, err = t.createDir(current, name)
		return "", next, err
	case err != nil:
		return "", nil, err
	case info.Mode()&fs.ModeSymlink != 0:
		target, err = os.Readlink(file)
		return filepath.ToSlash(target), nil, err
	case info.IsDir(): // an equivalent name on a case-insensitive filesystem
		return "", t.addNode(current, name), nil
	}
	return "", nil, fmt.Errorf("%.200q is not a directory", current.joinPath(name))
}

func (t *tree) createDir(parent *dirNode, name string) (*dirNode, error) {
	if parent.depth == maxDepth {
		return nil, fmt.Errorf("directory depth exceeds the limit of %d", maxDepth)
	}
	attempts := 0
	err := t.createOrReplace(parent, name, func(parentHandle dirHandle) error {
		attempts++
		return parentHandle.createDir(name)
	})
	if err != nil {
		return nil, err
	}
	dir := t.addNode(parent, name)
	if t.isLayer && attempts > 1 {
		// The directory replaced a file or whiteout that hid the lower layers' directory, which must remain hidden.
		return dir, t.makeOpaque(dir)
	}
	return dir, nil
}

func (t *tree) addNode(parent *dirNode, name string) *dirNode {
	dir := &dirNode{name: strings.Clone(name), parent: parent, depth: parent.depth + 1, attrs: t.impliedAttrs}
	if parent.children == nil {
		parent.children = map[string]*dirNode{}
	}
	parent.children[dir.name] = dir
	return dir
}

// openNode returns a handle for dir. Its ancestors stay open, so each directory of a sorted archive is opened once.
func (t *tree) openNode(dir *dirNode) (dirHandle, error) {
	if dir.depth < len(t.openDirs) && t.openDirs[dir.depth] == dir {
		t.closeDirsFrom(dir.depth + 1)
		return dir.handle, nil
	}
	parent, err := t.openNode(dir.parent)
	if err != nil {
		return parent, err
	}
	dir.handle, err = parent.openChild(dir.name)
	if err == nil {
		t.openDirs = append(t.openDirs, dir)
	}
	return dir.handle, err
}

// closeDirsFrom closes the open directories at depth and deeper.
func (t *tree) closeDirsFrom(depth int) {
	for _, dir := range t.openDirs[depth:] {
		dir.handle.close()
	}
	t.openDirs = t.openDirs[:depth]
}
