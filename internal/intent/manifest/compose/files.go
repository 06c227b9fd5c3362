package compose

import (
	"cmp"
	"io/fs"
	"path"

	"berth/internal/intent/manifest/compose/embedded"
	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

// defaultFileMode is the mode of a config or secret in the Compose specification.
const defaultFileMode fs.FileMode = 0o444

// parseFileItem parses an item of a service's configs or secrets. A relative target is below defaultDirectory.
func (p *project) parseFileItem(item yamlnode.Value, declarations declarationSet, defaultDirectory string) mountRequest {
	longForm := item
	if !item.IsMap() {
		longForm = item.WithEntries([]yamlnode.Entry{{Key: "source", Value: item}})
	}
	reference := parseObject(longForm, fileReferenceSchema)
	key := reference.Get("source").Required().Text()
	request := mountRequest{kind: mountKindFile, Path: cmp.Or(reference.Get("target").Text(), key), ReadOnly: true}
	if !path.IsAbs(request.Path) {
		request.Path = path.Join(defaultDirectory, request.Path)
	}
	declaration, ok := p.findDeclaration(declarations, item, key)
	if !ok {
		return request
	}
	request.fileVolume.Name = formatVolumeName(declarations.kind, key, request.Path)
	if hostPath := declaration.Get("file").Text(); path.IsAbs(hostPath) {
		for _, key := range []string{"uid", "gid", "mode"} {
			if field := reference.Get(key); field.IsSet() {
				field.Warnf("ignored, as in Docker: a file of the VM keeps its owner and mode")
			}
		}
		request.fileVolume.HostPath = &pod.HostPath{Path: path.Clean(hostPath), Type: pod.HostPathExisting}
		return request
	}
	entry := p.resolveFileContent(declaration, key, declarations.kind)
	items := p.copyFiles(item, entry.Items)
	for i := range items {
		applyFileAttributes(reference, &items[i])
	}
	if !entry.IsDirectory && len(items) == 1 {
		request.SubPath = items[0].Path
	}
	request.fileVolume.Files = &pod.Files{Items: items}
	return request
}

// resolveFileContent returns the content of the config or secret with the given key, or no items after an error.
func (p *project) resolveFileContent(declaration yamlnode.Object, key, kind string) embedded.Entry {
	file := pod.File{Path: key}
	if name, isExternal := parseExternalName(declaration, key); isExternal {
		file.Secret = &pod.SecretRef{Name: podfield.ParseSecretName(declaration.WithText(name)), Key: "latest"}
		return embedded.Entry{Items: []pod.File{file}}
	}
	sourceKeys := []string{"file", "environment"}
	if kind == p.configs.kind {
		sourceKeys = append(sourceKeys, "content")
	}
	switch sourceKey, source := declaration.GetOneOf(sourceKeys...); sourceKey {
	case "content":
		file.Data = append(file.Data, source.Text()...)
		return embedded.Entry{Items: []pod.File{file}}
	case "file":
		entry, isEmbedded := p.files.Lookup(source.Required().Text())
		if !isEmbedded {
			reportMissingFile(source, source.Text())
		}
		return entry
	case "environment":
		source.Errorf("a VM has no environment to read it from; set the variable in .env and use berth apply")
	}
	return embedded.Entry{}
}

// applyFileAttributes sets the owner and the mode that reference gives a file. By default an executable file stays so.
func applyFileAttributes(reference yamlnode.Object, file *pod.File) {
	file.UID = parseID(reference.Get("uid"))
	file.GID = parseID(reference.Get("gid"))
	switch mode := reference.Get("mode"); {
	case file.Mode.IsDir():
	case mode.IsSet():
		file.Mode = fs.FileMode(parseMode(mode, int64(fs.ModePerm)))
	case file.Mode&0o111 != 0:
		file.Mode = defaultFileMode | 0o111
	default:
		file.Mode = defaultFileMode
	}
}

// copyFiles counts files against MaxCopiedBytes. It returns files, or nil if they exceed the limit.
func (p *project) copyFiles(field yamlnode.Value, files []pod.File) []pod.File {
	// overheadBytes approximates the stored size of an empty file.
	const overheadBytes = 64
	for _, file := range files {
		p.copiedBytes += overheadBytes + len(file.Path) + len(file.Data)
		if file.Secret != nil {
			p.copiedBytes += len(file.Secret.Name) + len(file.Secret.Key)
			podfield.ParseSecretName(field.WithText(file.Secret.Name))
		}
		if p.copiedBytes > MaxCopiedBytes {
			field.Errorf("exceeds the limit of %d MiB of mounted files; put large files in an image", MaxCopiedBytes>>20)
			return nil
		}
	}
	return files
}

func reportMissingFile(field yamlnode.Value, source string) {
	field.Errorf("%s is not embedded in the value; use berth apply, which embeds it, or write an absolute path of the VM",
		yamlnode.Quote(source))
}
