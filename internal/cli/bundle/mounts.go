package bundle

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/format"

	"berth/internal/intent/manifest/compose/embedded"
)

// maxLocalEmbeddedBytes limits the files that a local value embeds. It leaves room for escapes and for the services.
const maxLocalEmbeddedBytes = 96 << 10

// bindMount is an item of a service's volumes that mounts a path.
type bindMount struct {
	item           *node
	source, target string
	isReadOnly     bool
	// volumes is the list that has item.
	volumes *node
}

func parseBindMount(item *node) (bindMount, bool) {
	mount := bindMount{item: item}
	if item.kind == kindScalar {
		volume, err := format.ParseVolume(item.text)
		mount.source = volume.Source
		mount.target = volume.Target
		mount.isReadOnly = volume.ReadOnly
		return mount, err == nil && volume.Type == "bind"
	}
	mount.source = item.getField("source").getText()
	mount.target = item.getField("target").getText()
	mount.isReadOnly = item.getField("read_only").isTrue()
	return mount, item.getField("type").getText() == "bind" && mount.source != ""
}

// isRelative reports whether the source is a path on the workstation. Any other is a path on the VM.
func (m bindMount) isRelative() bool {
	return !path.IsAbs(m.source) && !filepath.IsAbs(m.source) && m.source[0] != '~'
}

func (m bindMount) setSource(source string) {
	scalar := m.item.getScalarOrField("source")
	*scalar = *scalar.withText(source + strings.TrimPrefix(scalar.text, m.source))
}

// formatRelativeSource returns a project path in a form that the short syntax does not take for the name of a volume.
func formatRelativeSource(projectPath string) string {
	if projectPath == "." || strings.HasPrefix(projectPath+"/", "../") {
		return projectPath
	}
	return "./" + projectPath
}

// usesWorkingDir reports whether the path n has ${PWD} in it, so that it is on the workstation although it is absolute.
func (n *node) usesWorkingDir() bool { return slices.Contains(n.variables, "PWD") }

// rebaseMount makes a source that is relative to dir, or begins with ${PWD}, relative to the project directory.
func (l *loader) rebaseMount(mount bindMount, dir string) {
	switch {
	case mount.isRelative() || mount.item.getScalarOrField("source").usesWorkingDir():
		mount.setSource(formatRelativeSource(l.getProjectPath(resolvePath(dir, mount.source))))
	case l.IsLocal && mount.source[0] == '~':
		l.NeedsWorkstation = true
		mount.setSource(resolvePath(dir, mount.source))
	}
}

// listRelativeMounts returns the bind mounts of all services whose source is on the workstation.
func listRelativeMounts(project *node) []bindMount {
	var mounts []bindMount
	for _, service := range listServices(project) {
		volumes := service.value.getField("volumes")
		for _, item := range volumes.listItems() {
			if mount, ok := parseBindMount(item); ok && mount.isRelative() {
				mount.volumes = volumes
				mounts = append(mounts, mount)
			}
		}
	}
	return mounts
}

// embedMounts embeds the sources of the relative bind mounts. The VM keeps a directory that a service can write.
func (l *loader) embedMounts(project *node) {
	mounts := listRelativeMounts(project)
	var keptDirs []string
	for _, mount := range mounts {
		if info, err := os.Stat(resolvePath(l.projectDir, mount.source)); !mount.isReadOnly && (err != nil || info.IsDir()) {
			keptDirs = append(keptDirs, path.Clean(mount.source))
		}
	}
	slices.Sort(keptDirs)
	for _, mount := range mounts {
		if l.IsLocal {
			l.embedLocalMount(mount, keptDirs)
		} else {
			l.embedMount(mount, keptDirs)
		}
	}
}

func isWithin(name, dir string) bool {
	_, isBelow := embedded.CutDirectory(name, dir)
	return isBelow || name == dir
}

// embedLocalMount embeds a small read-only source, so that a change updates the pod. It mounts any other from this machine.
func (l *loader) embedLocalMount(mount bindMount, keptDirs []string) {
	name := path.Clean(mount.source)
	l.NeedsWorkstation = true
	if l.files.getField(name) != nil {
		return
	}
	if mount.isReadOnly && !slices.ContainsFunc(keptDirs, func(dir string) bool { return isWithin(name, dir) || isWithin(dir, name) }) {
		tree, err := l.scanTree(name, nil)
		if err == nil && l.sumFileSizes()+tree.byteCount <= maxLocalEmbeddedBytes {
			l.embedTree(mount.item.origin, tree)
			return
		}
	}
	mount.setSource(resolvePath(l.projectDir, name))
}

func (l *loader) embedMount(mount bindMount, keptDirs []string) {
	name := path.Clean(mount.source)
	position := mount.item.origin
	absolutePath := resolvePath(l.projectDir, name)
	info, statErr := os.Stat(absolutePath)
	isFile := statErr == nil && !info.IsDir()
	hasKeptChild := slices.ContainsFunc(keptDirs, func(dir string) bool { return isWithin(dir, name) })
	switch {
	case !isFile && slices.ContainsFunc(keptDirs, func(dir string) bool { return isWithin(name, dir) }):
		if !mount.isReadOnly {
			l.embedSeedFiles(mount, keptDirs)
		}
		return
	case statErr != nil && (hasKeptChild || l.files.getField(name) != nil):
		return
	case errors.Is(statErr, fs.ErrNotExist):
		l.addWarning(position, "%s does not exist, so an empty directory is mounted", l.getDisplayName(absolutePath))
		l.embedTree(position, fileTree{directories: []string{name}})
		return
	}
	tree, err := l.scanTree(name, keptDirs)
	if err != nil {
		l.addError(position, "%v", err)
	}
	l.embedTree(position, tree)
	addNestedMounts(mount, keptDirs)
}

// addNestedMounts mounts each of keptDirs that is inside the embedded directory of mount, so that the service sees what other
// services write there.
func addNestedMounts(mount bindMount, keptDirs []string) {
	for _, dir := range keptDirs {
		relativePath, isBelow := embedded.CutDirectory(dir, path.Clean(mount.source))
		target := path.Join(mount.target, relativePath)
		isMounted := func(item *node) bool { return getItemIdentity("volumes", item) == target }
		if isBelow && !slices.ContainsFunc(mount.volumes.items, isMounted) {
			mount.volumes.items = append(mount.volumes.items, newScalar(mount.item.origin, formatRelativeSource(dir)+":"+target+":ro"))
		}
	}
}
