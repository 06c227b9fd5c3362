// Package compose converts a Compose file to one pod.Spec for each service.
//
// It reads no file and no environment variable. A key that needs one is an error here, and package cli/bundle resolves it on the
// workstation. Of compose-go it imports only the package template: the others compile regular expressions at initialization,
// which would cost every process of the agent's binary 0.6 MiB. Tests compare the short syntaxes with those packages.
package compose

import (
	"maps"
	"slices"
	"strings"

	"berth/internal/intent/manifest/compose/embedded"
	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

// Limits on one Compose file, in addition to those of package yamlnode.
const (
	// MaxDefinitions counts services and jobs, including those that a profile disables.
	MaxDefinitions  = 512
	MaxExtendsDepth = 16
	// MaxPorts counts each port of a range, in ports and expose.
	MaxPorts = 4096
	// MaxMounts counts the volumes, tmpfs mounts, configs and secrets of all services.
	MaxMounts = 2048
	// MaxServiceNetworks is the number of networks that one service can join.
	MaxServiceNetworks = 32
	// MaxHooks is the number of pre_start hooks of one service.
	MaxHooks = 8
	// MaxCopiedBytes counts each embedded file and config once for each mount.
	MaxCopiedBytes = 16 << 20
)

// Detect reports whether a manifest that starts with document is a Compose file. It records no diagnostics.
func Detect(document yamlnode.Value) bool {
	hasKey := func(key string) bool { return document.Peek(key).IsSet() }
	return slices.ContainsFunc([]string{"services", "jobs", "include"}, hasKey) &&
		!slices.ContainsFunc([]string{"kind", "spec", "id", "launchables"}, hasKey)
}

// Parse converts documents, which is not empty, to one spec for each active service and job, sorted by name. It records
// diagnostics in parser. After an error the result is unused.
func Parse(parser *yamlnode.Parser, application pod.Name, documents []yamlnode.Value) []pod.Spec {
	for _, document := range documents[1:] {
		document.Errorf("a second YAML document; merge it into the first, or save it as compose.override.yaml and use berth apply")
	}
	root := parseObject(documents[0], rootSchema)
	p := newProject(application, root)
	p.loadServices(root)
	if len(p.services) == 0 && !parser.HasErrors() {
		root.Get("services").Errorf("has no service to run; a service that has profiles runs only if berth apply --profile selects it")
	}
	for _, s := range p.services {
		s.parseFields()
	}
	// These steps read or change the services that a service names.
	for _, s := range p.services {
		s.parseDependencies()
	}
	for _, s := range p.sortServices() {
		s.inheritMounts()
	}
	var specs []pod.Spec
	for _, s := range p.services {
		specs = append(specs, s.completeSpec())
	}
	return specs
}

// project holds the state for converting one Compose file.
type project struct {
	interpolator
	files embedded.Files

	volumes, networks, configs, secrets declarationSet
	// definitions has every service and job as written.
	definitions map[string]yamlnode.Value
	// services are the active services and jobs, sorted by name.
	services []*service
	// inactiveReasons has the services that are defined and do not run.
	inactiveReasons map[string]inactiveReason
	// networkKeys maps the explicit name of a network to the first key that has it.
	networkKeys map[string]string
	// publishers lists the users of each host port.
	publishers map[hostPort][]publisher
	// writableDirectories are the sources of the writable relative bind mounts, other than embedded files.
	writableDirectories []string
	// keptFiles are the sources of the writable mounts of empty embedded files. Such a file exists only for a service to store data in.
	keptFiles []string

	portCount, mountCount, copiedBytes int
}

// inactiveReason is why a service does not run.
type inactiveReason int

const (
	inactiveByProfile inactiveReason = iota + 1
	inactiveByScale
	// inactiveByError keeps an error in a definition from causing another at each reference to it.
	inactiveByError
)

func newProject(application pod.Name, root yamlnode.Object) *project {
	return &project{
		application:     application,
		files:           embedded.ParseFiles(root.Get(embedded.KeyExtension).Object(rootExtensionSchema).Get(embedded.KeyFiles)),
		volumes:         newDeclarationSet("volume", root.Get("volumes"), volumeSchema),
		networks:        newDeclarationSet("network", root.Get("networks"), networkSchema),
		configs:         newDeclarationSet("config", root.Get("configs"), configSchema),
		secrets:         newDeclarationSet("secret", root.Get("secrets"), secretSchema),
		inactiveReasons: map[string]inactiveReason{},
		networkKeys:     map[string]string{},
		publishers:      map[hostPort][]publisher{},
	}
}

// loadServices applies extends, profiles and interpolation, and sets p.services and p.inactiveReasons.
func (p *project) loadServices(root yamlnode.Object) {
	services := root.Get("services").Entries()
	jobs := root.Get("jobs").Entries()
	if count := len(services) + len(jobs); count > MaxDefinitions {
		root.Get("services").Errorf("the file defines %d services and jobs, more than the limit of %d", count, MaxDefinitions)
		return
	}
	p.definitions = indexEntries(slices.Concat(services, jobs))
	var size yamlnode.SizeCounter
	p.loadDefinitions(services, serviceSchema, &size)
	p.loadDefinitions(jobs, jobSchema, &size)
	slices.SortFunc(p.services, func(a, b *service) int { return strings.Compare(a.name, b.name) })
}

func (p *project) loadDefinitions(definitions []yamlnode.Entry, schema *yamlnode.Schema, size *yamlnode.SizeCounter) {
	resolver := newExtendsResolver(&p.interpolator, definitions, size)
	for _, entry := range definitions {
		if p.findService(entry.Key) != nil || p.inactiveReasons[entry.Key] != 0 {
			entry.Errorf("a service has the same name; rename the job")
			continue
		}
		if !p.isProfileActive(entry.Value) {
			p.inactiveReasons[entry.Key] = inactiveByProfile
			continue
		}
		switch definition, ok := resolver.resolveDefinition(entry.Key, nil); {
		case !ok:
			p.inactiveReasons[entry.Key] = inactiveByError
		case !p.isProfileActive(definition):
			p.inactiveReasons[entry.Key] = inactiveByProfile
		default:
			podfield.ValidateName(entry.Value, entry.Key)
			p.addService(newService(p, entry.Key, p.interpolateValue(removeExtensions(definition)), schema))
		}
	}
}

func (p *project) addService(s *service) {
	if s.parseReplicaCount() == 0 {
		p.inactiveReasons[s.name] = inactiveByScale
		return
	}
	p.services = append(p.services, s)
}

// isProfileActive reports whether definition runs when no profile is selected. As in Docker Compose, "" is always selected.
func (p *project) isProfileActive(definition yamlnode.Value) bool {
	profiles := p.interpolateValue(definition.Peek("profiles"))
	if profiles.Tag() == tagReset {
		return true
	}
	names := profiles.TextList()
	return len(names) == 0 || slices.Contains(names, "")
}

// findService returns nil unless an active service or job has the name.
func (p *project) findService(name string) *service {
	if index := slices.IndexFunc(p.services, func(s *service) bool { return s.name == name }); index >= 0 {
		return p.services[index]
	}
	return nil
}

// declarationSet is one of the top-level maps volumes, networks, configs and secrets. An entry is parsed when a service first
// uses it, so an unused one needs no variable or file.
type declarationSet struct {
	kind    string
	schema  *yamlnode.Schema
	values  map[string]yamlnode.Value
	objects map[string]yamlnode.Object
}

func newDeclarationSet(kind string, value yamlnode.Value, schema *yamlnode.Schema) declarationSet {
	return declarationSet{kind: kind, schema: schema, values: indexEntries(value.Entries()), objects: map[string]yamlnode.Object{}}
}

// findDeclaration returns the entry of set with the given key. If there is none, it records an error at field.
func (p *project) findDeclaration(set declarationSet, field yamlnode.Value, key string) (yamlnode.Object, bool) {
	value, ok := set.values[key]
	if !ok {
		field.Errorf("the top-level %ss key declares no %s %s%s", set.kind, set.kind, yamlnode.Quote(key),
			formatKeySuggestion(field, key, set.values))
		return yamlnode.Object{}, false
	}
	if _, isParsed := set.objects[key]; !isParsed {
		podfield.ValidateName(value, key)
		set.objects[key] = parseObject(p.interpolateValue(removeExtensions(value)), set.schema)
	}
	return set.objects[key], true
}

// formatKeySuggestion is yamlnode.FormatSuggestion for the keys of a map. The size of a map that it searches is limited.
func formatKeySuggestion(field yamlnode.Value, key string, values map[string]yamlnode.Value) string {
	const maxCandidateCount, maxKeyLength = 128, 64
	if len(values) > maxCandidateCount || len(key) > maxKeyLength || !field.IsErrorListed() {
		return ""
	}
	isUnsafe := func(candidate string) bool { return !podfield.IsValidName(candidate) }
	return yamlnode.FormatSuggestion(key, slices.DeleteFunc(slices.Sorted(maps.Keys(values)), isUnsafe))
}

// parseExternalName returns the name that declaration gives its resource, which may be empty, and whether it is external.
func parseExternalName(declaration yamlnode.Object, key string) (name string, isExternal bool) {
	nameField := declaration.Get("name")
	if external := declaration.Get("external"); external.IsMap() {
		nameField = nameField.Or(parseObject(external, externalSchema).Get("name"))
		isExternal = true
	} else {
		isExternal = external.Bool()
	}
	if isExternal && nameField.IsEmpty() {
		return key, true
	}
	return nameField.Text(), isExternal
}
