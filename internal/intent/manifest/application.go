package manifest

import (
	"fmt"
	"slices"
	"strings"

	"berth/internal/intent/manifest/compose"
	"berth/internal/intent/manifest/kube"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/platform/errdefs"
	"berth/internal/pod"
)

// MaxMembers is the maximum number of services or workloads in an application.
const MaxMembers = 128

// Application is an accepted value of the key berth-app-NAME.
type Application struct {
	// Members has each pod after those on which it depends, and is otherwise sorted by name.
	Members []Member
	// Warnings are all warnings of the value.
	Warnings []string
}

// Member is one pod of an application.
type Member struct {
	// Name is the name of the pod, APPLICATION-MEMBER.
	Name pod.Name
	Spec pod.Spec
	// Warnings are those of the application's warnings that do not concern only another member.
	Warnings []string
}

// ParseApplication parses text, the value of the key berth-app-NAME without any signature. Every error is permanent, and
// lists one diagnostic per line.
func ParseApplication(key, text string) (Application, error) {
	parser, members, err := parseMembers(key, text)
	if err != nil {
		return Application{}, err
	}
	return Application{Members: members, Warnings: parser.Warnings()}, nil
}

func parseMembers(key, text string) (*yamlnode.Parser, []Member, error) {
	name, isApplication := pod.ApplicationFromKey(key)
	if !isApplication {
		return nil, nil, errdefs.Permanent(fmt.Errorf("key %s is not %sNAME", yamlnode.Quote(key), pod.KeyApplicationPrefix))
	}
	if _, err := pod.ParseName(string(name)); err != nil {
		return nil, nil, errdefs.Permanent(err)
	}
	parser := yamlnode.NewParser(kube.Format{}.Options())
	specs, findOwner := parseApplicationDocuments(parser, name, parser.Decode(text))
	var members []Member
	if !parser.HasErrors() {
		members = sortMembers(parser, buildMembers(parser, name, specs, findOwner))
	}
	if err := parser.Err(); err != nil {
		return nil, nil, errdefs.Permanent(err)
	}
	return parser, members, nil
}

// ownerFinder returns the service or workload whose definition contains a position, or "" if none does.
type ownerFinder func(line int, path string) string

func parseApplicationDocuments(parser *yamlnode.Parser, name pod.Name, documents []yamlnode.Value) ([]pod.Spec, ownerFinder) {
	switch {
	case documents == nil:
		return nil, nil
	case compose.Detect(documents[0]):
		specs := compose.Parse(parser, name, documents)
		return specs, func(_ int, path string) string { return findComposeService(specs, path) }
	case kube.Format{}.Detect(documents[0]):
		return kube.ParseApplication(parser, name, documents)
	}
	parser.Errorf("an application is a Compose file, which has services, or Kubernetes documents, each of which has a kind; "+
		"put a p2 manifest in the key %sNAME, and a konlet declaration in %s", pod.KeyPodPrefix, pod.KeyContainerDeclaration)
	return nil, nil
}

// findComposeService returns the service that has the field path, or "". A service's name may contain dots.
func findComposeService(specs []pod.Spec, path string) string {
	var longest string
	for i := range specs {
		if service := specs[i].Membership.Member; len(service) > len(longest) && strings.HasPrefix(path+".", "services."+service+".") {
			longest = service
		}
	}
	return longest
}

// buildMembers returns the members for specs, sorted by name.
func buildMembers(parser *yamlnode.Parser, application pod.Name, specs []pod.Spec, findOwner ownerFinder) []Member {
	if len(specs) == 0 || len(specs) > MaxMembers {
		parser.Errorf("an application needs 1 to %d services or workloads, not %d", MaxMembers, len(specs))
		return nil
	}
	var members []Member
	for _, spec := range specs {
		spec.Membership.Application = application
		name, err := pod.ParseName(string(pod.FormatMemberName(application, spec.Membership.Member)))
		if err != nil {
			parser.Errorf("%v", err)
		}
		warnings := parser.FilterWarnings(func(line int, path string) bool {
			owner := findOwner(line, path)
			return owner == "" || owner == spec.Membership.Member
		})
		members = append(members, Member{Name: name, Spec: spec, Warnings: warnings})
	}
	slices.SortFunc(members, func(a, b Member) int { return strings.Compare(string(a.Name), string(b.Name)) })
	return members
}

// sortMembers returns members in dependency order. It records an error for a cycle.
func sortMembers(parser *yamlnode.Parser, members []Member) []Member {
	var names []pod.Name
	membersByName := map[pod.Name]Member{}
	for _, member := range members {
		names = append(names, member.Name)
		membersByName[member.Name] = member
	}
	listDependencies := func(name pod.Name) []pod.Dependency { return membersByName[name].Spec.Policy.DependsOn }
	sortedNames, cycle := pod.SortByDependencies(names, listDependencies)
	if cycle != nil {
		parser.Errorf("%v", cycle)
	}
	var sorted []Member
	for _, name := range sortedNames {
		if member, ok := membersByName[name]; ok {
			sorted = append(sorted, member)
		}
	}
	return sorted
}

// findApplicationName returns the name that text gives its application, which may be empty. It returns false unless text
// is a Compose file or has several workloads.
func findApplicationName(text string) (string, bool) {
	documents := yamlnode.NewParser(kube.Format{}.Options()).Decode(text)
	if documents != nil && compose.Detect(documents[0]) {
		return documents[0].Peek("name").PeekText(), true
	}
	return kube.FindApplicationName(documents)
}
