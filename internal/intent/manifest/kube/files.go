package kube

import (
	"io/fs"
	"strings"

	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

const (
	defaultFileMode   = fs.FileMode(0o644)
	maxFilePathLength = 1024
)

// fileSet collects the files of one volume.
type fileSet struct {
	builder     *specBuilder
	defaultMode fs.FileMode
	files       []pod.File
	indexByPath map[string]int
}

// parseFileVolume parses source, whose sourceKey is configMap, secret, downwardAPI or projected.
func (b *specBuilder) parseFileVolume(sourceKey string, source yamlnode.Value) *pod.Files {
	set := &fileSet{builder: b, indexByPath: map[string]int{}}
	switch sourceKey {
	case "configMap":
		set.addConfigMap(set.parseVolumeObject(source, configMapVolumeSchema))
	case "secret":
		set.addSecret(set.parseVolumeObject(source, secretVolumeSchema), "secretName")
	case "downwardAPI":
		set.addDownwardAPI(set.parseVolumeObject(source, downwardVolumeSchema))
	case "projected":
		for _, item := range set.parseVolumeObject(source, projectedSchema).Get("sources").Items() {
			set.addProjection(item.Object(projectionSchema))
		}
	}
	set.rejectPathConflicts(source)
	return &pod.Files{Items: set.files}
}

// parseVolumeObject checks source against schema and sets the default mode from it.
func (s *fileSet) parseVolumeObject(source yamlnode.Value, schema *yamlnode.Schema) yamlnode.Object {
	object := source.Object(schema)
	s.defaultMode = parseFileMode(object.Get("defaultMode"), defaultFileMode)
	return object
}

func (s *fileSet) addProjection(projection yamlnode.Object) {
	switch sourceKey, source := projection.GetOneOf("configMap", "secret", "downwardAPI"); sourceKey {
	case "configMap":
		s.addConfigMap(source.Object(keyProjectionSchema))
	case "secret":
		s.addSecret(source.Object(keyProjectionSchema), "name")
	case "downwardAPI":
		s.addDownwardAPI(source.Object(downwardProjectionSchema))
	}
}

// rejectPathConflicts records an error at source if the path of one file is a parent directory of another.
func (s *fileSet) rejectPathConflicts(source yamlnode.Value) {
	for _, file := range s.files {
		for i, char := range file.Path {
			if char != '/' {
				continue
			}
			if _, ok := s.indexByPath[file.Path[:i]]; ok {
				source.Errorf("%s would be both a file and a directory", yamlnode.Quote(file.Path[:i]))
				break
			}
		}
	}
}

func parseFileMode(value yamlnode.Value, defaultMode fs.FileMode) fs.FileMode {
	if !value.IsSet() {
		return defaultMode
	}
	mode := value.Int(0, 0o7777)
	if mode > int64(fs.ModePerm) {
		value.Errorf("must be at most 0777 in octal, which needs the leading zero, or 511 in decimal")
	}
	return fs.FileMode(mode)
}

// parseItem returns a file with the path and mode of an element of items.
func (s *fileSet) parseItem(item yamlnode.Object) pod.File {
	pathField := item.Get("path")
	file := pod.File{Path: podfield.ParseRelativePath(pathField), Mode: parseFileMode(item.Get("mode"), s.defaultMode)}
	if file.Path == "" || len(file.Path) > maxFilePathLength || strings.HasPrefix(file.Path, "..") {
		pathField.Errorf(`must name a file in up to %d characters, with no leading ".."`, maxFilePathLength)
		file.Path = ""
	}
	return file
}

// addFile adds file with the content data. As in Kubernetes, it replaces an earlier file at the same path. It returns
// false if the copy limit is exceeded.
func (s *fileSet) addFile(field yamlnode.Value, file pod.File, data string) bool {
	if !s.builder.addCopiedBytes(field, len(file.Path)+len(data)) {
		return false
	}
	if data != "" {
		file.Data = []byte(data)
	}
	if i, ok := s.indexByPath[file.Path]; ok && file.Path != "" {
		s.files[i] = file
		return true
	}
	s.indexByPath[file.Path] = len(s.files)
	s.files = append(s.files, file)
	return true
}

func (s *fileSet) addConfigMap(source yamlnode.Object) {
	config := s.builder.resolveConfigMap(source)
	items := source.Get("items").Items()
	for _, item := range items {
		object := item.Object(keyItemSchema)
		file := s.parseItem(object)
		if configItem, ok := config.findItem(object.Get("key"), true); ok {
			s.addFile(item, file, configItem.data)
		}
	}
	if len(items) > 0 {
		return
	}
	for _, key := range config.sortedKeys {
		if !s.addFile(source.Value, pod.File{Path: key, Mode: s.defaultMode}, config.items[key].data) {
			return
		}
	}
}

func (s *fileSet) addSecret(source yamlnode.Object, nameKey string) {
	items := source.Get("items").Items()
	if len(items) == 0 {
		s.addFile(source.Get(nameKey), pod.File{Mode: s.defaultMode, Secret: parseSecretRef(source, nameKey, "")}, "")
	}
	for _, item := range items {
		object := item.Object(keyItemSchema)
		file := s.parseItem(object)
		file.Secret = parseSecretRef(source, nameKey, object.Get("key").Required().Text())
		if !s.builder.addCopiedBytes(item, len(file.Secret.Name)) {
			return
		}
		s.addFile(item, file, "")
	}
}

func (s *fileSet) addDownwardAPI(source yamlnode.Object) {
	for _, item := range source.Get("items").Items() {
		object := item.Object(downwardItemSchema)
		var value downwardValue
		switch referenceKey, reference := object.GetOneOf("fieldRef", "resourceFieldRef"); referenceKey {
		case "fieldRef":
			value = s.builder.parseFieldRef(reference, true)
		case "resourceFieldRef":
			value = s.builder.parseResourceFieldRef(reference, nil)
		}
		file := s.parseItem(object)
		file.FieldRef = value.fieldRef
		file.Divisor = value.divisor
		s.addFile(item, file, value.text)
	}
}
