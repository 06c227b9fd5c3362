package bundle

import (
	"path"
	"path/filepath"
	"slices"
	"strings"

	"berth/internal/intent/manifest/compose/embedded"
	"berth/internal/intent/manifest/yamlnode"
)

// maxLoadCount limits the Compose files that one project decodes, because nested includes can multiply them.
const maxLoadCount = 1000

// resourceSections are the top-level maps that an included file contributes to.
const resourceSections = "services jobs volumes networks secrets configs models"

// fileContext is what the content of a Compose file is interpreted against.
type fileContext struct {
	// dir is the absolute directory of its relative paths.
	dir       string
	variables lookupFunc
}

// decodeDocument returns the tree of the Compose file fileName, or nil after an error. Several documents are merged.
func (l *loader) decodeDocument(fileName, text string) *node {
	parser := yamlnode.NewParser(yamlnode.Options{})
	var root *node
	for _, document := range parser.Decode(text) {
		if document.ExpectMap() {
			l.NeedsWorkstation = l.NeedsWorkstation || root != nil
			root = mergeNodes(root, convertValue(fileName, document), nil)
		}
	}
	if err := parser.Err(); err != nil {
		for line := range strings.SplitSeq(err.Error(), "\n") {
			l.addError(origin{file: fileName}, "%s", line)
		}
	}
	return root
}

// readDocument returns the tree of the Compose file at the absolute path, or nil. reference is where the path is written.
func (l *loader) readDocument(reference origin, path string) *node {
	l.NeedsWorkstation = true
	l.loadCount++
	if l.loadCount > maxLoadCount {
		l.addError(origin{file: l.mainFile}, "include and extends load more than %d files", maxLoadCount)
		return nil
	}
	text, err := l.readText(path)
	if err != nil {
		l.addError(reference, "%v", err)
		return nil
	}
	isEmpty := !slices.ContainsFunc(strings.Split(text, "\n"), func(line string) bool {
		content := strings.TrimSpace(line)
		return content != "" && content != "---" && content[0] != '#'
	})
	if isEmpty {
		return newMap(origin{file: l.getDisplayName(path)})
	}
	return l.decodeDocument(l.getDisplayName(path), text)
}

// mergeDocuments returns the project that documents describe together. It is not empty.
func (l *loader) mergeDocuments(documents []*node, context fileContext) *node {
	var project *node
	for _, document := range documents {
		l.prepareDocument(document, context)
		for _, include := range document.removeField("include").listItems() {
			l.applyInclude(document, include, context)
		}
		for section := range strings.FieldsSeq(serviceSections) {
			for _, service := range document.getField(section).listEntries() {
				l.applyExtends(document, section, service.key, context, nil)
			}
		}
		project = mergeNodes(project, document, nil)
	}
	removeResetNodes(project)
	return project
}

// prepareDocument makes document independent of context, apart from include and extends, and converts it to the syntax that
// mergeNodes expects.
func (l *loader) prepareDocument(document *node, context fileContext) {
	removeForeignExtensions(document)
	extension := document.getField(embedded.KeyExtension)
	files := extension.removeField(embedded.KeyFiles)
	l.interpolateTree(document, context.variables)
	if files != nil {
		extension.setField(embedded.KeyFiles, files)
	}
	for _, service := range listServices(document) {
		service.value.context = &context
		removeForeignExtensions(service.value)
		normalizeService(service.value)
		l.rebaseService(service.value, context.dir)
	}
	for _, section := range []string{"secrets", "configs"} {
		for _, resource := range document.getField(section).listEntries() {
			resource.value.context = &context
			// An absolute path is a file of the VM.
			if file := resource.value.getField("file"); file.getText() != "" && (!path.IsAbs(file.text) || file.usesWorkingDir()) {
				*file = *file.withText(l.getProjectPath(resolvePath(context.dir, file.text)))
			}
		}
	}
}

// removeForeignExtensions deletes the x- fields of other tools and of anchors, which may hold passwords.
func removeForeignExtensions(parent *node) {
	for _, field := range parent.listEntries() {
		if strings.HasPrefix(field.key, "x-") && field.key != embedded.KeyExtension {
			parent.removeField(field.key)
		}
	}
}

// rebaseService makes the paths of the files that are read absolute, and those of bind mounts relative to the project directory.
func (l *loader) rebaseService(service *node, dir string) {
	for _, item := range slices.Concat(service.getField("env_file").listItems(), service.getField("label_file").listItems()) {
		resolvePathNode(item.getScalarOrField("path"), dir)
	}
	for _, item := range service.getField("volumes").listItems() {
		if mount, ok := parseBindMount(item); ok {
			l.rebaseMount(mount, dir)
		}
	}
}

func resolvePathNode(path *node, dir string) {
	if path.getText() != "" {
		*path = *path.withText(resolvePath(dir, path.text))
	}
}

// applyInclude adds the resources of the project that include describes to document, whose own definitions override them.
func (l *loader) applyInclude(document, include *node, context fileContext) {
	pathNodes := include.getScalarOrField("path").listItems()
	if len(pathNodes) == 0 {
		l.addError(include.origin, "needs a path")
		return
	}
	mainPath := resolvePath(context.dir, pathNodes[0].text)
	if slices.Contains(l.openFiles, mainPath) {
		l.addError(include.origin, "%s includes itself", l.getDisplayName(mainPath))
		return
	}
	var documents []*node
	for _, path := range pathNodes {
		if strings.Contains(path.text, "://") || strings.HasPrefix(path.text, "git@") {
			l.addError(path.origin, "not supported: only a local file can be included; download it into the project")
		} else if included := l.readDocument(path.origin, resolvePath(context.dir, path.text)); included != nil {
			documents = append(documents, included)
		}
	}
	if len(documents) == 0 {
		return
	}
	l.openFiles = append(l.openFiles, mainPath)
	project := l.mergeDocuments(documents, l.buildIncludeContext(include, mainPath, context))
	l.openFiles = l.openFiles[:len(l.openFiles)-1]
	for section := range strings.FieldsSeq(resourceSections) {
		for _, resource := range project.getField(section).listEntries() {
			target := document.ensureMap(section)
			target.setField(resource.key, mergeNodes(resource.value, target.getField(resource.key), []string{section, resource.key}))
		}
	}
}

func (l *loader) buildIncludeContext(include *node, mainPath string, parent fileContext) fileContext {
	dir := filepath.Dir(mainPath)
	if projectDir := include.getField("project_directory").getText(); projectDir != "" {
		dir = resolvePath(parent.dir, projectDir)
	}
	var envFiles []envFile
	for _, item := range include.getField("env_file").listItems() {
		envFiles = append(envFiles, envFile{origin: item.origin, absolutePath: resolvePath(parent.dir, item.text)})
	}
	return fileContext{dir: dir, variables: l.loadVariables(parent.variables, dir, envFiles)}
}

// applyExtends replaces the service name in section of document by its merge with the service that it extends, and returns it.
// chain has the positions of the extends fields that are being applied.
func (l *loader) applyExtends(document *node, section, name string, context fileContext, chain []origin) *node {
	services := document.getField(section)
	service := services.getField(name)
	extends := service.getField("extends")
	if !extends.isSet() {
		return service
	}
	l.IsGenerated = true
	if slices.Contains(chain, extends.origin) {
		l.addError(extends.origin, "service %s extends itself", yamlnode.Quote(name))
		return service
	}
	defer func() { services.getField(name).removeField("extends") }()
	if file := extends.getField("file"); file.isSet() {
		path := resolvePath(context.dir, file.text)
		document = l.readDocument(file.origin, path)
		if document == nil {
			l.failedOrigins[service.origin] = true
			return service
		}
		context.dir = filepath.Dir(path)
		l.prepareDocument(document, context)
	}
	baseName := extends.getScalarOrField("service").getText()
	if document.getField(section).getField(baseName) == nil {
		l.failedOrigins[service.origin] = true
		l.addError(extends.origin, "there is no service %s to extend", yamlnode.Quote(baseName))
		return service
	}
	base := l.applyExtends(document, section, baseName, context, append(chain, extends.origin))
	services.setField(name, mergeNodes(base.cloneTree(), service, []string{section, name}))
	return services.getField(name)
}
