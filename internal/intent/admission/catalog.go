package admission

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
)

// catalog holds the admission results that depend on more than one key, for one version of the intent cache.
type catalog struct {
	version         uint64
	trustGeneration string
	applications    map[pod.Name]*application
	// owners has the key to which each name belongs. Pods and applications share one namespace. It is empty if there is
	// no application.
	owners map[pod.Name]string

	// Controller.catalogMu guards the remaining fields. dependents are the pods whose intents a new catalog may change.
	dependents map[pod.Name]bool
	isStale    bool
}

// getCatalog returns the catalog for the present snapshots and trust generation. If it has to build one, it queues each pod
// whose intent may have changed.
func (c *Controller) getCatalog() *catalog {
	c.catalogMu.Lock()
	defer c.catalogMu.Unlock()
	previous := c.catalog
	version, generation := c.deps.Intents.GetVersion(), c.getTrustGeneration()
	if previous.version == version && previous.trustGeneration == generation && !previous.isStale {
		return previous
	}
	c.catalog = c.buildCatalog(version, generation)
	maps.Copy(previous.dependents, c.catalog.dependents)
	for _, name := range slices.Sorted(maps.Keys(previous.dependents)) {
		c.deps.EnqueuePod(name)
	}
	return c.catalog
}

// addDependent has the pod name queued when current is replaced.
func (c *Controller) addDependent(current *catalog, name pod.Name) {
	c.catalogMu.Lock()
	defer c.catalogMu.Unlock()
	current.dependents[name] = true
}

// buildCatalog requires catalogMu.
func (c *Controller) buildCatalog(version uint64, trustGeneration string) *catalog {
	built := &catalog{
		version: version, trustGeneration: trustGeneration,
		applications: map[pod.Name]*application{}, owners: map[pod.Name]string{}, dependents: map[pod.Name]bool{},
	}
	values := map[pod.Name]*admittedValue{}
	for _, name := range c.deps.Intents.ListApplications() {
		declared := c.deps.Intents.LookupApplication(name, "")
		if declared.Presence != lifecycle.PresencePresent {
			continue
		}
		value := c.values[name]
		if value == nil || value.hash != declared.Hash || value.trustGeneration != trustGeneration {
			value = c.admitValue(declared, trustGeneration)
		}
		values[name] = value
		built.applications[name] = &application{name: name, declared: declared, admitted: value, rejection: value.err}
		built.dependents[name] = true
		for _, member := range value.members {
			built.dependents[member.Name] = true
		}
	}
	c.values = values
	if len(values) > 0 {
		c.assignNames(built)
		c.rejectApplicationCycles(built)
	}
	return built
}

// assignNames gives each name to one key, and rejects each application that needs a name of another key. A new key never
// takes over an existing pod: a name goes first to the key that its record names, then to the key of a single pod, and
// then to the applications in name order.
func (c *Controller) assignNames(built *catalog) {
	// ownerSources has each pod that may have a key of its own, with the source in its record.
	ownerSources := map[pod.Name]pod.Source{}
	for _, name := range c.deps.Intents.ListNames() {
		ownerSources[name] = ""
	}
	for _, record := range c.deps.ListRecords() {
		if app := built.applications[record.Membership.Application]; app != nil {
			built.retainName(app, record)
		} else if record.Membership.Application == "" {
			ownerSources[record.Name] = record.Source
		}
	}
	for name, source := range ownerSources {
		if c.deps.Intents.Peek(name, source).Presence != lifecycle.PresenceAbsent {
			built.claimName(name, pod.KeyPodPrefix+string(name))
		}
	}
	names := slices.Sorted(maps.Keys(built.applications))
	for _, name := range names {
		if app := built.applications[name]; app.rejection == nil {
			app.rejection = built.claimApplicationNames(app)
		}
	}
	for _, name := range names {
		built.claimName(name, pod.KeyApplicationPrefix+string(name))
	}
}

// retainName keeps the name of record with app, unless a valid value of app no longer has that member.
func (c *catalog) retainName(app *application, record *lifecycle.Record) {
	c.dependents[record.Name] = true
	if !isMemberRecord(record, app.name) {
		return
	}
	app.hasPods = true
	c.claimName(app.name, app.declared.Declaration.Key)
	if app.rejection != nil || app.admitted.findMember(record.Name) != nil {
		c.claimName(record.Name, app.declared.Declaration.Key)
	}
}

// claimName gives name to key, unless it has an owner.
func (c *catalog) claimName(name pod.Name, key string) {
	if c.owners[name] == "" {
		c.owners[name] = key
	}
}

// claimApplicationNames claims the names of app and of all its members. If one has another owner, it claims none and
// returns an error.
func (c *catalog) claimApplicationNames(app *application) error {
	key := app.declared.Declaration.Key
	names := []pod.Name{app.name}
	for _, member := range app.admitted.members {
		names = append(names, member.Name)
	}
	for _, name := range names {
		if owner := c.owners[name]; owner != "" && owner != key {
			return newCollisionError(name, owner)
		}
	}
	for _, name := range names {
		c.claimName(name, key)
	}
	return nil
}

func newCollisionError(name pod.Name, ownerKey string) error {
	err := fmt.Errorf("the name %s is already used by the key %s; use another name, or remove it from there", name, ownerKey)
	if _, isPodKey := pod.NameFromKey(ownerKey); isPodKey {
		err = fmt.Errorf("the name %s is already used by a pod that has its own key; use another name, or remove that key", name)
	}
	return pod.WithReason(err, pod.ReasonInvalidManifest)
}

// findOwner returns the application to which name belongs, or nil.
func (c *catalog) findOwner(name pod.Name) *application {
	applicationName, _ := pod.ApplicationFromKey(c.owners[name])
	return c.applications[applicationName]
}

// mayBeRejectedMember reports whether name has the form of a member of an application whose value is rejected.
func (c *catalog) mayBeRejectedMember(name pod.Name) bool {
	for _, app := range c.applications {
		if app.rejection != nil && strings.HasPrefix(string(name), string(pod.FormatMemberName(app.name, ""))) {
			return true
		}
	}
	return false
}

// listRejectionWarnings reports the rejection of the application name if it has neither a pod nor an entry to do so,
// because its name belongs to another key.
func (c *catalog) listRejectionWarnings(name pod.Name) []string {
	app := c.applications[name]
	if app == nil || app.rejection == nil || c.findOwner(name) == app {
		return nil
	}
	return []string{formatRejectedKey(app.declared.Declaration, app.rejection)}
}

func formatRejectedKey(declaration pod.Declaration, err error) string {
	return fmt.Sprintf("%s key %s is rejected: %v", declaration.Source, declaration.Key, err)
}
