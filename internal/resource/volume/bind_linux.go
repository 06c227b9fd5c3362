package volume

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"berth/internal/platform/errdefs"
	"berth/internal/pod"
)

// bindDirectoryMode lets every user write, because nobody can prepare the directory for an image that switches its user. Only root
// can reach it on the host.
const bindDirectoryMode = 0o777

// bindDirectory is an open named volume that holds bind directories. Containers can modify it, so all access goes through root.
type bindDirectory struct {
	root *os.Root
	// writtenHashes is seedRecord.EmbeddedFiles.
	writtenHashes map[string]pod.Hash
}

// prepareBindDirectory creates the directory of declared and its new embedded files, and returns the root of its named volume. It
// changes no existing file, because the previous run may still be using it.
func (m *Manager) prepareBindDirectory(ctx context.Context, req MountRequest, declared pod.Volume) (string, error) {
	dir, err := m.prepareNamedVolume(ctx, req, pod.Volume{NamedVolume: declared.NamedVolume}, pod.Mount{NoCopy: true})
	if err != nil {
		return "", err
	}
	return dir, m.withBindDirectory(declared, func(bind bindDirectory) error {
		if err := bind.createDirs(declared.Bind.Path, req.UID, req.GID); err != nil {
			return err
		}
		for _, file := range declared.Bind.Files {
			if err := bind.createFile(path.Join(declared.Bind.Path, file.Path), file, req.UID, req.GID); err != nil {
				return fmt.Errorf("embedded file %q: %w", file.Path, err)
			}
		}
		return nil
	})
}

// updateBindFiles writes the embedded files of declared that have changed since they were last written, and deletes those that are
// no longer embedded, unless a container has modified them.
func (m *Manager) updateBindFiles(declared pod.Volume) error {
	if len(declared.Bind.Files) == 0 {
		return nil
	}
	return m.withBindDirectory(declared, func(bind bindDirectory) error {
		removedHashes := maps.Clone(bind.writtenHashes)
		for _, file := range declared.Bind.Files {
			name := path.Join(declared.Bind.Path, file.Path)
			delete(removedHashes, name)
			if err := bind.updateFile(name, file); err != nil {
				return fmt.Errorf("embedded file %q: %w", file.Path, err)
			}
		}
		for name := range removedHashes {
			if declared.Bind.Path == "." || pod.IsPathWithin(name, declared.Bind.Path) {
				bind.removeFile(name)
			}
		}
		return nil
	})
}

func (m *Manager) withBindDirectory(declared pod.Volume, use func(bindDirectory) error) error {
	volume := PersistentVolume{Name: declared.NamedVolume}
	defer m.lockResource(m.persistentDir(volume))()
	root, err := os.OpenRoot(m.persistentDir(volume))
	if err != nil {
		return err
	}
	defer root.Close()
	record := m.readSeedRecord(volume)
	bind := bindDirectory{root: root, writtenHashes: map[string]pod.Hash{}}
	maps.Copy(bind.writtenHashes, record.EmbeddedFiles)
	err = use(bind)
	if !maps.Equal(bind.writtenHashes, record.EmbeddedFiles) {
		record.EmbeddedFiles = bind.writtenHashes
		m.saveSeedRecord(volume, record)
	}
	return err
}

// createDirs creates the directory name and its missing parents, owned by uid and gid.
func (b bindDirectory) createDirs(name string, uid, gid uint32) error {
	current := "."
	for element := range strings.SplitSeq(name, "/") {
		current = path.Join(current, element)
		err := b.root.Mkdir(current, bindDirectoryMode)
		if err == nil {
			err = errors.Join(b.root.Lchown(current, int(uid), int(gid)), b.root.Chmod(current, bindDirectoryMode))
		}
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

// createFile writes file at name, owned by uid and gid, unless name exists or a container has deleted this version of it.
func (b bindDirectory) createFile(name string, file pod.File, uid, gid uint32) error {
	switch {
	case file.Secret != nil || file.FieldRef != "":
		return errdefs.Permanent(errors.New("a secret or a field cannot be stored in a directory on disk"))
	case file.Mode.IsDir():
		return b.createDirs(name, uid, gid)
	case b.writtenHashes[name] == pod.ComputeHash(string(file.Data)):
		return nil
	}
	if _, err := b.root.Lstat(name); !os.IsNotExist(err) {
		return err
	}
	if err := b.createDirs(path.Dir(name), uid, gid); err != nil {
		return err
	}
	if err := b.writeFile(name, file); err != nil {
		return err
	}
	return b.root.Lchown(name, int(uid), int(gid))
}

// updateFile writes file at name unless that version was written before. Other content at name is kept under a new name.
func (b bindDirectory) updateFile(name string, file pod.File) error {
	hash := pod.ComputeHash(string(file.Data))
	if file.Mode.IsDir() || b.writtenHashes[name] == hash {
		return nil
	}
	if content, isRegular := b.readFile(name); !isRegular {
		if err := b.root.Rename(name, newRetainedPath(name)); err != nil && !os.IsNotExist(err) {
			return err
		}
	} else if !slices.Contains([]pod.Hash{hash, b.writtenHashes[name]}, pod.ComputeHash(string(content))) {
		if err := b.root.WriteFile(newRetainedPath(name), content, file.Mode.Perm()); err != nil {
			return err
		}
	}
	return b.writeFile(name, file)
}

// writeFile writes in place, so that a mount of the single file shows the new content.
func (b bindDirectory) writeFile(name string, file pod.File) error {
	output, err := b.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|unix.O_NONBLOCK, 0o600)
	if err != nil {
		return err
	}
	_, err = output.Write(file.Data)
	if err := errors.Join(err, output.Chmod(file.Mode.Perm()), output.Sync(), output.Close()); err != nil {
		return err
	}
	b.writtenHashes[name] = pod.ComputeHash(string(file.Data))
	return nil
}

// removeFile forgets the embedded file name, and deletes it if it is unmodified.
func (b bindDirectory) removeFile(name string) {
	if content, isRegular := b.readFile(name); !isRegular || pod.ComputeHash(string(content)) != b.writtenHashes[name] ||
		b.root.Remove(name) == nil {
		delete(b.writtenHashes, name)
	}
}

// readFile returns the content of name if it is a regular file that is not much larger than any embedded one.
func (b bindDirectory) readFile(name string) (content []byte, isRegular bool) {
	const maxBytes = 16 << 20
	if info, err := b.root.Lstat(name); err != nil || !info.Mode().IsRegular() || info.Size() > maxBytes {
		return nil, false
	}
	input, err := b.root.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, false
	}
	defer input.Close()
	content, err = io.ReadAll(io.LimitReader(input, maxBytes))
	return content, err == nil
}
