// Package embedded defines the two extensions that make a Compose file self-contained: the files in x-berth.files, and
// references to Secret Manager in place of values. Package cli/bundle writes both.
package embedded

import (
	"encoding/base64"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

// The keys of x-berth.files and of its entries.
const (
	KeyExtension = "x-berth"
	KeyFiles     = "files"

	KeyText      = "text"
	KeyBase64    = "base64"
	KeySecret    = "secret"
	KeyDirectory = "directory"
	KeyMode      = "mode"
)

// GeneratedDirectory has the entries of secrets and configs. They are not part of a mount of the project directory.
const GeneratedDirectory = ".berth"

// DefaultFileMode is the mode of an entry that has none.
const DefaultFileMode fs.FileMode = 0o644

// FileSchema is the schema of one entry of x-berth.files.
var FileSchema = &yamlnode.Schema{Name: "x-berth.files", Fields: []string{KeyText, KeyBase64, KeySecret, KeyDirectory, KeyMode}}

// Files is the content of x-berth.files. The zero value has no files.
type Files struct {
	// files and directories are keyed by clean paths that are relative to the project directory.
	files       map[string]pod.File
	directories map[string]bool
}

// Entry is an embedded file or directory.
type Entry struct {
	IsDirectory bool
	// Items has the files below a directory, by relative path, or the one file, by base name.
	Items []pod.File
}

// ParseFiles parses the value of x-berth.files, which may be missing.
func ParseFiles(value yamlnode.Value) Files {
	result := Files{files: map[string]pod.File{}, directories: map[string]bool{}}
	for _, entry := range value.Entries() {
		if path.Clean(entry.Key) != entry.Key || path.IsAbs(entry.Key) || strings.Contains(entry.Key, "\x00") {
			entry.Errorf("the path must be clean and relative to the project directory, such as conf/nginx.conf")
			continue
		}
		object := entry.Required().Object(FileSchema)
		file := pod.File{Mode: DefaultFileMode}
		if mode := object.Get(KeyMode); mode.IsSet() {
			file.Mode = fs.FileMode(mode.Int(0, int64(fs.ModePerm)))
		}
		switch key, content := object.GetOneOf(KeyText, KeyBase64, KeySecret, KeyDirectory); key {
		case KeyDirectory:
			result.directories[entry.Key] = content.Bool()
			continue
		case KeyText:
			file.Data = append(file.Data, content.Text()...)
		case KeyBase64:
			var err error
			if file.Data, err = base64.StdEncoding.AppendDecode(nil, []byte(content.Text())); err != nil {
				content.Errorf("is not valid base64")
			}
		case KeySecret:
			reference, ok := ParseSecretReference(content.Text())
			if !ok {
				content.Errorf("must have the form %sNAME#KEY", secretScheme)
			}
			file.Secret = &reference
		}
		result.files[entry.Key] = file
	}
	return result
}

// Lookup returns the file or directory at source, a path that is relative to the project directory. A directory is embedded
// only if it has an entry of its own, so that one embedded file does not stand for the whole of its parent.
func (f Files) Lookup(source string) (Entry, bool) {
	source = path.Clean(source)
	if file, ok := f.files[source]; ok {
		file.Path = path.Base(source)
		return Entry{Items: []pod.File{file}}, true
	}
	if !f.directories[source] {
		return Entry{}, false
	}
	entry := Entry{IsDirectory: true}
	for _, name := range slices.Sorted(maps.Keys(f.files)) {
		if relativePath, ok := CutDirectory(name, source); ok && !strings.HasPrefix(name, GeneratedDirectory+"/") {
			file := f.files[name]
			file.Path = relativePath
			entry.Items = append(entry.Items, file)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(f.directories)) {
		if relativePath, ok := CutDirectory(name, source); ok {
			entry.Items = append(entry.Items, pod.File{Path: relativePath, Mode: fs.ModeDir | 0o755})
		}
	}
	return entry, true
}

// CutDirectory returns name relative to directory, or false if name is not below it. Both are clean relative paths.
func CutDirectory(name, directory string) (string, bool) {
	relativePath, hasPrefix := name, name != "."
	if directory != "." {
		relativePath, hasPrefix = strings.CutPrefix(name, directory+"/")
	}
	return relativePath, hasPrefix && !strings.HasPrefix(relativePath+"/", "../")
}
