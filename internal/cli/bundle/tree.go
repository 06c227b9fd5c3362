package bundle

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
)

// maxTreeEntries limits the scan of one mounted directory. The names alone of that many files exceed the size of a value.
const maxTreeEntries = 20_000

// fileTree lists a file, or the content of a directory, by project paths.
type fileTree struct {
	// directories has the root, if that is a directory, and each empty directory.
	directories []string
	files       []treeFile
	// byteCount includes the names.
	byteCount int64
	// inputPaths are the absolute paths of all directories.
	inputPaths []string
}

type treeFile struct {
	name string
	info fs.FileInfo
}

// treeScanner holds the state of one call of scanTree.
type treeScanner struct {
	*loader
	fileTree
	// root confines symbolic links to the mounted directory, whose project path is rootName.
	root         *os.Root
	rootName     string
	excludedDirs []string
}

// scanTree lists the file or directory at the project path name, except for excludedDirs. It follows symbolic links, which must
// not leave the directory: a link could otherwise publish any file of the workstation.
func (l *loader) scanTree(name string, excludedDirs []string) (fileTree, error) {
	absolutePath := resolvePath(l.projectDir, name)
	scanner := &treeScanner{loader: l, rootName: name, excludedDirs: excludedDirs}
	info, err := os.Stat(absolutePath)
	if err == nil && info.IsDir() {
		if scanner.root, err = os.OpenRoot(absolutePath); err == nil {
			defer scanner.root.Close()
		}
	}
	if err != nil {
		return fileTree{}, l.describePathError(absolutePath, err)
	}
	err = scanner.addEntry(".", info)
	return scanner.fileTree, err
}

// addEntry adds the file or directory at relativePath in the root.
func (s *treeScanner) addEntry(relativePath string, info fs.FileInfo) error {
	name := path.Join(s.rootName, relativePath)
	absolutePath := resolvePath(s.projectDir, filepath.FromSlash(formatRelativeSource(name)))
	switch {
	case len(s.fileTree.files)+len(s.inputPaths) >= maxTreeEntries:
		return fmt.Errorf("%s has more than %d files; put them in an image", s.rootName, maxTreeEntries)
	case info.Mode().IsRegular():
		s.fileTree.files = append(s.fileTree.files, treeFile{name, info})
		s.byteCount += info.Size() + int64(len(name))
		return nil
	case !info.IsDir():
		return fmt.Errorf("%s is neither a regular file nor a directory", s.getDisplayName(absolutePath))
	case slices.Contains(s.excludedDirs, name):
		return nil
	}
	children, err := fs.ReadDir(s.root.FS(), relativePath)
	if err != nil {
		return s.describePathError(absolutePath, err)
	}
	s.inputPaths = append(s.inputPaths, absolutePath)
	if relativePath == "." || len(children) == 0 {
		s.directories = append(s.directories, name)
	}
	for _, child := range children {
		childPath := path.Join(relativePath, child.Name())
		childInfo, err := s.root.Stat(childPath)
		if err != nil {
			return fmt.Errorf("%w; a symbolic link must be relative and stay inside the mounted directory",
				s.describePathError(filepath.Join(absolutePath, child.Name()), err))
		}
		if err := s.addEntry(childPath, childInfo); err != nil {
			return err
		}
	}
	return nil
}
