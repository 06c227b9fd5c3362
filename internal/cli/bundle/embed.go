package bundle

import (
	"encoding/base64"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"berth/internal/intent/manifest/compose/embedded"
)

// embeddedFile is the content of one entry of x-berth.files.
type embeddedFile struct {
	origin
	// name is the key of the entry, and displayName identifies the file in a diagnostic.
	name, displayName string
	data              string
	mode              fs.FileMode
	isSensitive       bool
}

// embedTree adds the entries of tree that x-berth.files lacks. Files are only measured once the value is too large.
func (l *loader) embedTree(position origin, tree fileTree) {
	l.NeedsWorkstation = true
	l.InputPaths = append(l.InputPaths, tree.inputPaths...)
	for _, name := range tree.directories {
		directory := newMap(position)
		directory.setField(embedded.KeyDirectory, newPlainScalar(position, "true"))
		l.files.setField(name, directory)
	}
	byteCount := l.sumFileSizes()
	for _, file := range tree.files {
		if l.files.getField(file.name) != nil {
			continue
		}
		absolutePath := resolvePath(l.projectDir, formatRelativeSource(file.name))
		byteCount += file.info.Size()
		if byteCount > maxFileBytes {
			l.fileSizes = append(l.fileSizes, fileSize{l.getDisplayName(absolutePath), file.info.Size()})
			l.files.setField(file.name, newMap(position))
			continue
		}
		l.embedFile(l.readEmbeddedFile(position, file.name, absolutePath))
	}
}

// readEmbeddedFile reads the file at absolutePath for the entry name. After an error, its data is empty.
func (l *loader) readEmbeddedFile(position origin, name, absolutePath string) embeddedFile {
	file := embeddedFile{origin: position, name: name, displayName: l.getDisplayName(absolutePath), mode: embedded.DefaultFileMode}
	data, err := l.readFile(absolutePath)
	if err != nil {
		l.addError(position, "%v", err)
		return file
	}
	file.data = data
	if !l.VerbatimFiles {
		file.data = normalizeText(data)
	}
	if file.data != data {
		l.addWarning(position, "%s is deployed with LF line endings and no byte order mark; --verbatim-files keeps its bytes", file.displayName)
	}
	isPrivateKey := hasPrivateKey(file.data)
	file.isSensitive = isPrivateKey || l.isSensitivePath(absolutePath)
	// The copy belongs to root, so the workstation's permissions would lock other users out. Programs demand them for a key,
	// and for an empty file in which they will store one.
	switch info, err := os.Stat(absolutePath); {
	case err != nil:
	case (isPrivateKey || data == "") && info.Mode()&0o077 == 0:
		file.mode = 0o600
	case info.Mode()&0o100 != 0:
		file.mode = 0o755
	}
	return file
}

func hasPrivateKey(data string) bool {
	markers := []string{"PRIVATE KEY-----", "PRIVATE KEY BLOCK-----", `"PrivateKey":`} // PEM, OpenPGP and Traefik's acme.json
	return slices.ContainsFunc(markers, func(marker string) bool { return strings.Contains(data, marker) })
}

// isSensitivePath reports whether the file at absolutePath is, or is named like, an env file or the file of a secret.
func (l *loader) isSensitivePath(absolutePath string) bool {
	if slices.Contains(strings.Split(filepath.Base(absolutePath), ".")[1:], "env") {
		return true
	}
	info, _ := os.Stat(absolutePath) // SameFile is false for a nil FileInfo
	for sensitivePath := range l.sensitivePaths {
		if sensitiveInfo, err := os.Stat(sensitivePath); err == nil && os.SameFile(info, sensitiveInfo) {
			return true
		}
	}
	return false
}

// embedFile adds file to x-berth.files.
func (l *loader) embedFile(file embeddedFile) {
	l.NeedsWorkstation = true
	key := embedded.KeyText
	content := file.data
	switch {
	case file.isSensitive && !l.InlineSecrets && file.data != "":
		key = embedded.KeySecret
		content = l.addSecret(file.origin, "file "+file.name, path.Base(file.name), file.data)
	case !isText(file.data):
		key = embedded.KeyBase64
		content = base64.StdEncoding.EncodeToString([]byte(file.data))
	}
	if key != embedded.KeySecret {
		l.fileSizes = append(l.fileSizes, fileSize{file.displayName, int64(len(file.data))})
	}
	value := newMap(file.origin)
	value.setField(key, newScalar(file.origin, content))
	if file.mode != embedded.DefaultFileMode {
		value.setField(embedded.KeyMode, newPlainScalar(file.origin, fmt.Sprintf("0%o", uint32(file.mode))))
	}
	l.files.setField(file.name, value)
}

// embedResources embeds the content of each resource in section, "secrets" or "configs", and deletes those that no service uses.
func (l *loader) embedResources(project *node, section string) {
	isUsed := map[string]bool{}
	for _, service := range listServices(project) {
		for _, reference := range service.value.getField(section).listItems() {
			isUsed[reference.getScalarOrField("source").getText()] = true
		}
	}
	resources := project.getField(section)
	for _, resource := range resources.listEntries() {
		if file := resource.value.getField("file"); file.isSet() && section == "secrets" {
			l.sensitivePaths[resolvePath(l.projectDir, file.text)] = true
		}
		if isUsed[resource.key] {
			l.embedResource(resource.value, path.Join(embedded.GeneratedDirectory, section, resource.key), section == "secrets")
		} else {
			resources.removeField(resource.key)
		}
	}
}

// embedResource replaces the source of a secret or a config by the embedded file name.
func (l *loader) embedResource(resource *node, name string, isSecret bool) {
	file := embeddedFile{origin: resource.origin, name: name, displayName: resource.path, mode: embedded.DefaultFileMode, isSensitive: true}
	source := resource.getField("file")
	variable := resource.getField("environment")
	content := resource.getField("content")
	switch {
	case path.IsAbs(source.getText()) || l.files.getField(source.getText()) != nil:
		return
	case source.getText() != "":
		file = l.readEmbeddedFile(source.origin, name, resolvePath(l.projectDir, formatRelativeSource(source.text)))
		file.isSensitive = file.isSensitive || isSecret
	case variable.getText() != "":
		value, isSet := resource.context.variables(variable.text)
		file.data = value
		if !isSet {
			l.addError(variable.origin, "the variable %s is not set; set it in .env", variable.text)
		}
		resource.removeField("environment")
	case content.hasVariables():
		file.data = resource.removeField("content").text
	default:
		return
	}
	l.embedFile(file)
	resource.setField("file", newScalar(file.origin, formatRelativeSource(name)))
}
