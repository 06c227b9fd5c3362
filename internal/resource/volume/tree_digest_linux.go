package volume

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

var errTooManyEntries = errors.New("directory tree has more entries than expected")

// treeDigest identifies the contents of a directory tree. It does not depend on inode numbers, change times or the times of
// directories, so a copy has the same digest. The zero value matches no tree. Its JSON form is stored.
type treeDigest struct {
	EntryCount int `json:"entries"`
	// Listing covers the names, and the sizes and modification times of files. It is computed without opening a file.
	Listing string `json:"listing"`
	// Files covers the names, types and contents. Attributes covers the modes, owners and extended attributes.
	Files      string `json:"files"`
	Attributes string `json:"attributes"`
}

// isEquivalent reports whether the trees differ at most in their modification times.
func (d treeDigest) isEquivalent(other treeDigest) bool {
	return d.Files == other.Files && d.Attributes == other.Attributes
}

// matchesTree reports whether dir is shown to have the digest d, apart from the unused mountPoints. An error counts as a
// difference. The cost is bounded by the tree that d describes.
func (d treeDigest) matchesTree(ctx context.Context, dir string, mountPoints []string) bool {
	if mounts, err := listMountsWithin(dir); d.EntryCount == 0 || err != nil || len(mounts) > 0 {
		return false
	}
	tree, err := openTree(ctx, dir, mountPoints, d.EntryCount)
	if err != nil {
		return false
	}
	defer tree.root.Close()
	if tree.hashListing() != d.Listing {
		return false
	}
	actual, err := tree.computeDigest(ctx)
	return err == nil && actual == d
}

func computeTreeDigest(ctx context.Context, dir string) (treeDigest, error) {
	tree, err := openTree(ctx, dir, nil, math.MaxInt)
	if err != nil {
		return treeDigest{}, err
	}
	defer tree.root.Close()
	return tree.computeDigest(ctx)
}

// containsFiles reports whether dir has every entry of the tree source, with the same type and contents.
func containsFiles(ctx context.Context, dir, source string) (bool, error) {
	tree, err := openTree(ctx, source, nil, math.MaxInt)
	if err != nil {
		return false, err
	}
	defer tree.root.Close()
	root, err := os.OpenRoot(dir)
	if err != nil {
		return false, err
	}
	defer root.Close()
	isPresent := func(entry treeEntry) bool {
		info, err := root.Lstat(entry.name)
		if err != nil || info.Mode().Type() != entry.info.Mode().Type() || info.Mode().IsRegular() && info.Size() != entry.info.Size() {
			return false
		}
		expected, _, expectedErr := readEntry(tree.root, entry)
		actual, _, actualErr := readEntry(root, treeEntry{name: entry.name, info: info})
		return expectedErr == nil && actualErr == nil && actual == expected
	}
	hasAll := !slices.ContainsFunc(tree.entries, func(entry treeEntry) bool { return ctx.Err() != nil || !isPresent(entry) })
	return hasAll, ctx.Err()
}

// fileTree is the sorted listing of a directory tree. A container may change the tree concurrently.
type fileTree struct {
	root    *os.Root
	entries []treeEntry
}

type treeEntry struct {
	name string
	info fs.FileInfo
}

// openTree lists dir, without the directories and empty files that mountPoints names. The caller closes the root of the result.
func openTree(ctx context.Context, dir string, mountPoints []string, maxEntries int) (*fileTree, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	tree := &fileTree{root: root}
	if err := tree.addEntries(ctx, ".", mountPoints, maxEntries); err != nil {
		return nil, errors.Join(err, root.Close())
	}
	return tree, nil
}

func (t *fileTree) addEntries(ctx context.Context, name string, mountPoints []string, maxEntries int) error {
	info, err := t.root.Lstat(name)
	if err := errors.Join(err, ctx.Err()); err != nil {
		return err
	}
	if holdsData := !info.IsDir() && (!info.Mode().IsRegular() || info.Size() > 0); holdsData || !slices.Contains(mountPoints, name) {
		t.entries = append(t.entries, treeEntry{name: name, info: info})
	}
	if len(t.entries) > maxEntries {
		return errTooManyEntries
	} else if !info.IsDir() {
		return nil
	}
	dir, err := t.root.OpenFile(name, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	children, err := dir.Readdirnames(-1)
	if err := errors.Join(err, dir.Close()); err != nil {
		return err
	}
	slices.Sort(children)
	for _, child := range children {
		if err := t.addEntries(ctx, path.Join(name, child), mountPoints, maxEntries); err != nil {
			return err
		}
	}
	return nil
}

func (t *fileTree) hashListing() string {
	listing := sha256.New()
	for _, entry := range t.entries {
		_, _ = fmt.Fprintf(listing, "%q\n", entry.name) // A hash accepts every write.
		if entry.info.Mode().IsRegular() {
			_, _ = fmt.Fprintln(listing, entry.info.Size(), entry.info.ModTime().UnixNano())
		}
	}
	return hex.EncodeToString(listing.Sum(nil))
}

func (t *fileTree) computeDigest(ctx context.Context) (treeDigest, error) {
	files, attributes := sha256.New(), sha256.New()
	for _, entry := range t.entries {
		contents, extendedAttributes, err := readEntry(t.root, entry)
		if err := errors.Join(err, ctx.Err()); err != nil {
			return treeDigest{}, err
		}
		stat := entry.info.Sys().(*syscall.Stat_t)
		_, _ = fmt.Fprintf(files, "%q %o %q\n", entry.name, stat.Mode&unix.S_IFMT, contents)
		_, _ = fmt.Fprintf(attributes, "%o %d %d %q\n", stat.Mode, stat.Uid, stat.Gid, extendedAttributes)
	}
	return treeDigest{
		EntryCount: len(t.entries), Listing: t.hashListing(),
		Files: hex.EncodeToString(files.Sum(nil)), Attributes: hex.EncodeToString(attributes.Sum(nil)),
	}, nil
}

// readEntry returns the hash of a file, the target of a link or the number of a device, and the entry's extended attributes.
func readEntry(root *os.Root, entry treeEntry) (contents string, extendedAttributes []string, err error) {
	switch mode := entry.info.Mode(); {
	case mode.Type() == fs.ModeSymlink:
		contents, err = root.Readlink(entry.name)
		return contents, nil, err
	case !mode.IsDir() && !mode.IsRegular():
		return fmt.Sprint(entry.info.Sys().(*syscall.Stat_t).Rdev), nil, nil
	}
	// The entry may have been replaced by a FIFO since it was listed.
	file, err := root.OpenFile(entry.name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return "", nil, err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || info.Mode() != entry.info.Mode() {
		return "", nil, errors.Join(fmt.Errorf("%s changed while it was read", entry.name), err)
	}
	hash := sha256.New()
	if !entry.info.IsDir() {
		if _, err := io.CopyN(hash, file, entry.info.Size()); err != nil {
			return "", nil, err
		}
	}
	extendedAttributes, err = readExtendedAttributes(int(file.Fd()))
	return hex.EncodeToString(hash.Sum(nil)), extendedAttributes, err
}

// readExtendedAttributes returns the sorted NAME=VALUE pairs of a file, except the labels that depend on where it is stored.
func readExtendedAttributes(fd int) ([]string, error) {
	size, err := unix.Flistxattr(fd, nil)
	if errors.Is(err, unix.ENOTSUP) || err == nil && size == 0 {
		return nil, nil
	}
	const maxAttributeBytes = 64 << 10
	buffer := make([]byte, maxAttributeBytes)
	if size, err = unix.Flistxattr(fd, buffer); err != nil {
		return nil, os.NewSyscallError("flistxattr", err)
	}
	var pairs []string
	for name := range strings.SplitSeq(string(buffer[:size]), "\x00") {
		if !strings.HasPrefix(name, "user.") && !strings.HasPrefix(name, "system.") && name != "security.capability" {
			continue
		}
		valueSize, err := unix.Fgetxattr(fd, name, buffer)
		if err != nil {
			return nil, os.NewSyscallError("fgetxattr", err)
		}
		pairs = append(pairs, name+"="+string(buffer[:valueSize]))
	}
	slices.Sort(pairs)
	return pairs, nil
}
