package bundle

import (
	"context"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

const (
	// maxSeedBytes is the size above which a writable directory is taken for data.
	maxSeedBytes = 64 << 10
	gitTimeout   = 30 * time.Second
	// databaseInitDir is where the images of PostgreSQL, MySQL, MariaDB and MongoDB read their first data from.
	databaseInitDir = "/docker-entrypoint-initdb.d"
)

// embedSeedFiles embeds the content of the writable directory name if it is configuration, which Compose files often mount
// without :ro. The VM writes embedded files over its own, so a directory that may hold the workstation's data is left out.
// A database reads its init directory only once, so that is embedded or refused.
func (l *loader) embedSeedFiles(mount bindMount, keptDirs []string) {
	position, name := mount.item.origin, path.Clean(mount.source)
	mayBeData := path.Clean(mount.target) != databaseInitDir
	absolutePath := resolvePath(l.projectDir, formatRelativeSource(name))
	children, _ := os.ReadDir(absolutePath) // a missing directory has no content
	if !slices.ContainsFunc(children, func(child os.DirEntry) bool { return !strings.HasPrefix(child.Name(), ".") }) {
		return
	}
	tree, err := l.scanTree(name, slices.DeleteFunc(slices.Clone(keptDirs), func(dir string) bool { return dir == name }))
	var reason string
	switch {
	case err != nil:
		reason = "cannot be read completely"
	case len(tree.files) == 0:
		return
	case mayBeData && tree.byteCount > maxSeedBytes:
		reason = "has more than " + formatKiB(maxSeedBytes)
	case mayBeData && slices.ContainsFunc(tree.files, l.isBinaryFile):
		reason = "has a file that is not text"
	case slices.ContainsFunc(tree.files, l.isSensitiveFile):
		reason = "has a private key or an env file, which is never stored on a VM's disk"
	case mayBeData && hasIgnoredFiles(absolutePath):
		reason = "has files that Git ignores"
	default:
		l.addWarning(position, "the files in %s are deployed to a writable directory, where each replaces the VM's copy when it changes; "+
			"add :ro if the container does not write there", formatRelativeSource(name))
		l.embedTree(position, tree)
		return
	}
	if !mayBeData {
		l.addError(position, "%s is writable and %s; make its mounts read-only with :ro", formatRelativeSource(name), reason)
		return
	}
	l.addWarning(position, "the files in %s are not deployed, because the directory is writable and %s: the VM keeps a directory of its "+
		"own; to deploy them, make its mounts read-only with :ro", formatRelativeSource(name), reason)
}

func (l *loader) isBinaryFile(file treeFile) bool {
	data, err := l.readFile(resolvePath(l.projectDir, formatRelativeSource(file.name)))
	return err != nil || !isText(normalizeText(data))
}

func (l *loader) isSensitiveFile(file treeFile) bool {
	absolutePath := resolvePath(l.projectDir, formatRelativeSource(file.name))
	data, _ := l.readFile(absolutePath) // embedTree reports a file that cannot be read
	return hasPrivateKey(data) || l.isSensitivePath(absolutePath)
}

func isText(data string) bool { return utf8.ValidString(data) && !strings.Contains(data, "\x00") }

// hasIgnoredFiles reports whether Git ignores anything in dir. It is false outside a repository, and without Git.
func hasIgnoredFiles(dir string) bool {
	ctx, cancel := context.WithTimeout(context.Background(), gitTimeout)
	defer cancel()
	command := exec.CommandContext(ctx, "git", "-C", dir, "-c", "core.fsmonitor=false",
		"ls-files", "--others", "--ignored", "--exclude-standard")
	ignored, err := command.Output()
	return err == nil && len(ignored) > 0
}
