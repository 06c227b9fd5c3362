package bundle

import (
	"maps"
	"slices"
	"strings"
)

// serviceSections are the top-level maps whose entries have the fields of a service.
const serviceSections = "services jobs"

func listServices(project *node) []entry {
	var services []entry
	for section := range strings.FieldsSeq(serviceSections) {
		services = append(services, project.getField(section).listEntries()...)
	}
	return services
}

// applyProfiles deletes the services whose profiles are all inactive, and the optional dependencies on them.
func (l *loader) applyProfiles(project *node, variables lookupFunc) {
	active := l.Profiles
	if list, _ := variables("COMPOSE_PROFILES"); len(active) == 0 {
		active = strings.Fields(strings.ReplaceAll(list, ",", " "))
	}
	isInactive := map[string]bool{}
	for _, service := range listServices(project) {
		profiles := service.value.removeField("profiles").listItems()
		isActive := slices.ContainsFunc(profiles, func(profile *node) bool {
			return profile.text == "" || slices.Contains(active, profile.text) || slices.Contains(active, "*")
		})
		l.NeedsWorkstation = l.NeedsWorkstation || isActive
		if len(profiles) > 0 && !isActive {
			isInactive[service.key] = true
			for section := range strings.FieldsSeq(serviceSections) {
				project.getField(section).removeField(service.key)
			}
		}
	}
	for _, service := range listServices(project) {
		dependencies := service.value.getField("depends_on")
		for _, dependency := range dependencies.listEntries() {
			if !isInactive[dependency.key] {
				continue
			}
			dependencies.removeField(dependency.key)
			if !dependency.value.getField("required").isFalse() {
				l.addError(dependency.value.origin, "no profile of this dependency is active; pass --profile, or set required: false")
			}
		}
	}
}

// resolveService replaces env_file, label_file and the variables without a value by their values.
func (l *loader) resolveService(service *node) {
	if !service.hasKind(kindMap) {
		return
	}
	// No image is built and no file is watched. The URL and the arguments of a build, and a watch's command, may hold passwords.
	if build := service.getField("build"); build.isSet() {
		service.setField("build", newScalar(build.origin, "."))
	}
	service.removeField("develop")
	explicitValues := map[string]string{}
	environment := service.getField("environment")
	for _, variable := range environment.listEntries() {
		if variable.value.isSet() {
			explicitValues[variable.key] = variable.value.text
		} else if value, ok := service.context.variables(variable.key); ok {
			environment.setField(variable.key, l.newVariableScalar(variable.value.origin, variable.key, value))
		}
	}
	variables := withFallback(service.context.variables, explicitValues)
	l.mergeEnvFiles(service, "env_file", "environment", variables)
	l.mergeEnvFiles(service, "label_file", "labels", variables)
}

// mergeEnvFiles adds the entries of the files that the field filesKey lists to the map targetKey, unless that has them.
func (l *loader) mergeEnvFiles(service *node, filesKey, targetKey string, variables lookupFunc) {
	list := service.removeField(filesKey)
	if !list.isSet() {
		return
	}
	l.NeedsWorkstation = true
	var files []envFile
	for _, item := range list.listItems() {
		path := item.getScalarOrField("path").getText()
		switch fileFormat := item.getField("format"); {
		case path == "":
			l.addError(item.origin, "needs a path")
		case fileFormat.isSet() && fileFormat.text != "raw":
			l.addError(fileFormat.origin, "must be raw, or be omitted")
		default:
			files = append(files, envFile{
				origin: item.origin, absolutePath: path, isOptional: item.getField("required").isFalse(), isRaw: fileFormat.isSet(),
			})
		}
	}
	values := l.readEnvFiles(files, variables)
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if target := service.ensureMap(targetKey); target.getField(name) == nil {
			target.setField(name, l.newVariableScalar(list.origin, name, values[name]))
		}
	}
}
