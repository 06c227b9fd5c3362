// Package admission converts a declared manifest to a lifecycle.Intent. It verifies the signature, parses the manifest,
// applies the deploy policy and evaluates the node selector. The result of the first three steps is cached until the
// manifest or the trust settings change.
//
// The value of an application is admitted once for all its pods, and is accepted or rejected as a whole. A name collision
// or a cycle of dependencies between keys is a rejection too.
package admission

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"berth/internal/intent"
	"berth/internal/intent/manifest"
	"berth/internal/metadata"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/resource/trust"
)

// TrustPolicy verifies and authorizes manifests. *trust.Policy implements it.
type TrustPolicy interface {
	// Generation identifies the current keyring and deploy policy.
	Generation() string
	// VerifyManifest returns the signed text of a manifest and its signer.
	VerifyManifest(signedManifest string) (string, trust.Signer, error)
	// Authorize returns an error if signer may not deploy spec.
	Authorize(signer trust.Signer, spec *pod.Spec) error
}

// IdentityFunc returns the identity of the VM, or false if it is not known yet.
type IdentityFunc func() (metadata.Identity, bool)

// UntrustedFunc receives each manifest that the trust policy newly rejects. spec is nil if the signature was rejected,
// and for an application.
type UntrustedFunc func(name pod.Name, declaration pod.Declaration, spec *pod.Spec)

// Dependencies are the collaborators of a Controller. All are required.
type Dependencies struct {
	Intents     *intent.Cache
	GetIdentity IdentityFunc
	OnUntrusted UntrustedFunc
	// ListRecords returns the records of all pods. They are not modified.
	ListRecords func() []*lifecycle.Record
	// EnqueuePod requests a reconcile of a pod. It must not block or use the Controller.
	EnqueuePod func(pod.Name)
}

// Controller admits or rejects manifests. It is safe for concurrent use.
type Controller struct {
	policy TrustPolicy
	deps   Dependencies

	// catalogMu is held while the values of applications are admitted. It is acquired before mu.
	catalogMu sync.Mutex
	catalog   *catalog
	// values caches the last result of admitValue for each declared application.
	values map[pod.Name]*admittedValue

	mu              sync.Mutex
	trustGeneration string
	// results caches the last admission result of each declared pod.
	results map[pod.Name]lifecycle.Intent
}

// New returns a Controller for the manifests in deps.Intents. It queues the pods of an application when its key changes.
func New(policy TrustPolicy, deps Dependencies) *Controller {
	c := &Controller{
		policy:          policy,
		deps:            deps,
		catalog:         &catalog{isStale: true, dependents: map[pod.Name]bool{}},
		trustGeneration: policy.Generation(),
		results:         map[pod.Name]lifecycle.Intent{},
	}
	deps.Intents.WatchVersion(func() { c.getCatalog() })
	return c
}

// InvalidateCache rereads the trust generation. If it has changed, each manifest is admitted again on its next use.
func (c *Controller) InvalidateCache() {
	generation := c.policy.Generation()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.trustGeneration = generation
}

func (c *Controller) getTrustGeneration() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.trustGeneration
}

// InvalidateIntent causes the latest manifest of the pod name, or of its application, to be admitted again on its next use.
func (c *Controller) InvalidateIntent(name pod.Name) {
	c.deleteCachedResult(name)
	c.catalogMu.Lock()
	defer c.catalogMu.Unlock()
	if app := c.catalog.findOwner(name); app != nil {
		delete(c.values, app.name)
		c.catalog.isStale = true
	}
}

// ListDeclaredPods returns the sorted names of the pods that a source declares, or whose application has a rejected value.
func (c *Controller) ListDeclaredPods() []pod.Name {
	names := slices.AppendSeq(c.deps.Intents.ListNames(), maps.Keys(c.getCatalog().owners))
	slices.Sort(names)
	return slices.Compact(names)
}

// ResolveIntent returns the desired state of the pod that record describes. Calls for one pod must not overlap.
func (c *Controller) ResolveIntent(record *lifecycle.Record) lifecycle.Intent {
	for {
		current := c.getCatalog()
		desired := c.resolveDeclaration(current, record)
		if c.getCatalog() != current {
			continue // A pod that has moved between keys would appear to be absent.
		}
		if desired.Presence != lifecycle.PresencePresent {
			c.deleteCachedResult(record.Name)
			return desired
		}
		if desired.Spec != nil && desired.Source == pod.SourceProject {
			if presence := c.matchNodeSelector(desired.Spec.NodeSelector); presence != lifecycle.PresencePresent {
				return lifecycle.Intent{Presence: presence}
			}
		}
		desired.Warnings = slices.Concat(desired.Warnings, current.listRejectionWarnings(record.Name))
		if runsEarlierReading(record, desired) {
			desired.Warnings = append(desired.Warnings, "this version of Berth honors fields of the manifest that were ignored when the pod "+
				"was deployed; they take effect at the next update or boot, or with `berth restart "+string(record.Name)+"`")
		}
		return desired
	}
}

// resolveDeclaration returns the intent from the key to which the name of record belongs.
func (c *Controller) resolveDeclaration(current *catalog, record *lifecycle.Record) lifecycle.Intent {
	if name := record.Membership.Application; name != "" {
		c.addDependent(current, record.Name)
		if c.deps.Intents.LookupApplication(name, record.Source).Presence == lifecycle.PresenceUnknown {
			return lifecycle.Intent{Presence: lifecycle.PresenceUnknown}
		}
	}
	declared := c.deps.Intents.Lookup(record.Name, record.Source)
	isPodDeclared := declared.Presence == lifecycle.PresencePresent
	app := current.findOwner(record.Name)
	if current.owners[record.Name] == "" {
		app = current.applications[record.Membership.Application]
	}
	if app != nil {
		if desired, isMember := c.resolveMember(app, record); isMember {
			if isPodDeclared {
				collision := newCollisionError(record.Name, desired.Key)
				desired.Warnings = slices.Concat(desired.Warnings, []string{formatRejectedKey(declared.Declaration, collision)})
			}
			return desired
		}
	}
	switch {
	case isPodDeclared:
		return c.resolveSinglePod(current, record, declared)
	case record.Source == "" && current.mayBeRejectedMember(record.Name):
		c.addDependent(current, record.Name) // Its record may have been lost.
		return lifecycle.Intent{Presence: lifecycle.PresenceUnknown}
	}
	return lifecycle.Intent{Presence: declared.Presence}
}

// resolveSinglePod returns the intent of a pod that has its own key.
func (c *Controller) resolveSinglePod(current *catalog, record *lifecycle.Record, declared intent.LookupResult) lifecycle.Intent {
	desired, isCached := c.getCachedResult(record.Name, declared)
	if !isCached {
		desired = c.admitLatestManifest(record, declared)
		c.setCachedResult(record.Name, desired)
	}
	desired.Source = declared.Declaration.Source
	desired.Warnings = slices.Concat(declared.Warnings, desired.Warnings)
	if app := current.findOwner(record.Name); app != nil {
		return rejectIntent(desired, newCollisionError(record.Name, app.declared.Declaration.Key))
	}
	desired.RestartToken = c.deps.Intents.GetToken(pod.KeyRestartPrefix, record.Name, desired.Source)
	desired.RetryToken = c.deps.Intents.GetToken(pod.KeyRetryPrefix, record.Name, desired.Source)
	desired.RollbackToken = c.deps.Intents.GetToken(pod.KeyRollbackPrefix, record.Name, desired.Source)
	if desired.Spec != nil && len(desired.Spec.Policy.DependsOn) > 0 {
		c.addDependent(current, record.Name)
		if err := c.checkCycle(current, []pod.Name{record.Name}); err != nil {
			return rejectIntent(desired, err)
		}
	}
	return desired
}

// rejectIntent returns desired without its spec, and with the reason and message of err.
func rejectIntent(desired lifecycle.Intent, err error) lifecycle.Intent {
	desired.Spec = nil
	desired.Reason = pod.ReasonOf(err)
	desired.RejectionMessage = err.Error()
	return desired
}

// runsEarlierReading reports whether the current revision has the desired manifest, but an earlier release of Berth parsed
// it to a different spec. An upgrade restarts no pod, so that spec stays in effect.
func runsEarlierReading(record *lifecycle.Record, desired lifecycle.Intent) bool {
	current := record.Current
	return current != nil && desired.Spec != nil && current.IntentHash == desired.Hash && current.Spec.Hash() != desired.Spec.Hash()
}

// getCachedResult returns the last result for the pod name, or false if that is not for declared and the present trust generation.
func (c *Controller) getCachedResult(name pod.Name, declared intent.LookupResult) (lifecycle.Intent, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	cached := c.results[name]
	return cached, cached.Hash == declared.Hash && cached.Key == declared.Declaration.Key && cached.TrustGeneration == c.trustGeneration
}

func (c *Controller) setCachedResult(name pod.Name, result lifecycle.Intent) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.results[name] = result
}

func (c *Controller) deleteCachedResult(name pod.Name) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.results, name)
}

// admitLatestManifest returns an intent that has either a Spec, or a Reason and a RejectionMessage.
func (c *Controller) admitLatestManifest(record *lifecycle.Record, declared intent.LookupResult) lifecycle.Intent {
	desired := lifecycle.Intent{
		Presence:        lifecycle.PresencePresent,
		Declaration:     declared.Declaration,
		Hash:            declared.Hash,
		TrustGeneration: c.getTrustGeneration(),
	}
	var parsedSpec *pod.Spec
	file, signer, err := c.verifyAndParse(desired.Declaration)
	if err == nil {
		parsedSpec = &file.Spec
		err = c.authorizeSpec(signer, parsedSpec)
	}
	if err != nil {
		desired = rejectIntent(desired, err)
		c.reportUntrusted(record, desired, parsedSpec)
		return desired
	}
	desired.Spec = parsedSpec
	desired.Warnings = file.Warnings
	return desired
}

// AdmitManifest checks a manifest from the history of the pod name against the present keyring and deploy policy, and returns
// the pod's spec. It uses no cached result. The error has a pod.Reason.
func (c *Controller) AdmitManifest(name pod.Name, declaration pod.Declaration) (*pod.Spec, error) {
	file, signer, err := c.verifyAndParse(declaration)
	if err != nil {
		return nil, err
	}
	spec := &file.Spec
	if len(file.Members) > 0 {
		member := findMember(file.Members, name)
		if member == nil {
			return nil, pod.WithReason(fmt.Errorf("the value of %s declares no pod %s", declaration.Key, name), pod.ReasonInvalidManifest)
		}
		spec = &member.Spec
	}
	if err := c.authorizeSpec(signer, spec); err != nil {
		return nil, err
	}
	return spec, nil
}

// verifyAndParse returns an error that has a pod.Reason.
func (c *Controller) verifyAndParse(declaration pod.Declaration) (*manifest.File, trust.Signer, error) {
	var signer trust.Signer
	var signatureErr error
	file, err := manifest.Read(declaration.Key, declaration.Manifest, func(content string) (text string, _ error) {
		text, signer, signatureErr = c.policy.VerifyManifest(content)
		return text, signatureErr
	})
	if signatureErr != nil {
		return nil, signer, pod.WithReason(signatureErr, pod.ReasonUntrusted)
	}
	return &file, signer, pod.WithReason(err, pod.ReasonInvalidManifest)
}

func (c *Controller) authorizeSpec(signer trust.Signer, spec *pod.Spec) error {
	return pod.WithReason(c.policy.Authorize(signer, spec), pod.ReasonPolicyDenied)
}

// reportUntrusted calls OnUntrusted if the trust policy rejected desired, unless record already has this rejection or the
// manifest is that of the current instance, in which case no deploy is being rejected.
func (c *Controller) reportUntrusted(record *lifecycle.Record, desired lifecycle.Intent, spec *pod.Spec) {
	isUntrusted := desired.Reason == pod.ReasonUntrusted || desired.Reason == pod.ReasonPolicyDenied
	isRecorded := record.IntentHash == desired.Hash && record.Rejection != nil && record.Rejection.TrustGeneration == desired.TrustGeneration
	isCurrent := record.Current != nil && record.Current.IntentHash == desired.Hash
	if isUntrusted && !isRecorded && !isCurrent {
		c.deps.OnUntrusted(record.Name, desired.Declaration, spec)
	}
}
