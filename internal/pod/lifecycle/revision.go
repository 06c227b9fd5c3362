package lifecycle

import (
	"maps"
	"slices"
	"strings"
	"time"

	"berth/internal/pod"
)

// Revision is a spec and the digests of the content that it runs.
type Revision struct {
	pod.Declaration
	IntentHash pod.Hash
	Spec       pod.Spec
	// Digests maps each container name to the digest of its image or artifact.
	Digests map[string]string
	// HasImageVolumes is set if an image declares a VOLUME that Berth persists.
	HasImageVolumes bool
	// ImageVolumes lists those VOLUME paths. It is empty in a revision that an earlier release prepared.
	ImageVolumes []string
	// HealthChecks has the image's HEALTHCHECK of each container that has one and has no readiness probe.
	HealthChecks map[string]pod.Probe

	// HistoryNumber is the number of the revision's history entry. It is 0 until the planner has added one.
	HistoryNumber int

	// NeedsVerification is set on the target of a requested rollback until its run is launched. Its stored artifacts must be
	// verified against the present keyring.
	NeedsVerification bool

	Maturity Maturity
	// PassedHealthCheck is set if the last known result of the revision's HealthChecks is a success.
	PassedHealthCheck bool
	// Window is non-zero from the revision's proof until its rollback window ends.
	Window RollbackWindow
	// DataMayBeMigrated is set on a fallback once a later revision has run with persistent data.
	DataMayBeMigrated bool
}

// RollbackWindow is the state of the period in which a proven revision is still rolled back. Its JSON form is stored.
type RollbackWindow struct {
	OpenedAt     time.Time `json:"opened"`
	FailureCount int       `json:"failures,omitempty"`
}

func (w RollbackWindow) isOpen() bool { return !w.OpenedAt.IsZero() }

// resetResults returns a copy of r without the results of its runs, so that it must be proven again.
func (r Revision) resetResults() Revision {
	r.Maturity = MaturityUntested
	r.PassedHealthCheck = false
	r.Window = RollbackWindow{}
	r.DataMayBeMigrated = false
	return r
}

// inheritResults copies the results of source, which is the same revision. It is therefore not a transition.
func (r *Revision) inheritResults(source *Revision) {
	r.HistoryNumber = source.HistoryNumber
	r.Maturity = source.Maturity
	r.PassedHealthCheck = source.PassedHealthCheck
	r.Window = source.Window
}

// copyManifest replaces the manifest and the policy of r with those of source, which has the same spec hash.
func (r *Revision) copyManifest(source *Revision) {
	r.Declaration = source.Declaration
	r.IntentHash = source.IntentHash
	r.Spec.Policy = source.Spec.Policy
}

// copyImageMetadata replaces what r has from the images' configuration. source has the same digests.
func (r *Revision) copyImageMetadata(source *Revision) {
	r.HasImageVolumes = source.HasImageVolumes
	r.ImageVolumes = source.ImageVolumes
	r.HealthChecks = source.HealthChecks
}

// Fingerprint identifies a revision. Its JSON form is stored.
type Fingerprint struct {
	SpecHash pod.Hash          `json:"shape"`
	Digests  map[string]string `json:"digests"`
}

// formatDigests returns " (app: sha256:...)" with each container's digest, or "" if there is none.
func formatDigests(digests map[string]string) string {
	var parts []string
	for _, container := range slices.Sorted(maps.Keys(digests)) {
		if digests[container] != "" {
			parts = append(parts, container+": "+digests[container])
		}
	}
	if len(parts) == 0 {
		return ""
	}
	return " (" + strings.Join(parts, ", ") + ")"
}

func (f Fingerprint) isEqual(other Fingerprint) bool {
	return f.SpecHash == other.SpecHash && maps.Equal(f.Digests, other.Digests)
}

func (r *Revision) computeFingerprint() Fingerprint {
	return Fingerprint{SpecHash: r.Spec.Hash(), Digests: r.Digests}
}

// ID is equal for revisions that have the same spec hash and digests. It names stored files, so it must not change.
func (r *Revision) ID() pod.Hash { return pod.ComputeRevisionHash(r.Spec.Hash(), r.Digests) }

// isEquivalent reports whether r and other have the same ID.
func (r *Revision) isEquivalent(other *Revision) bool {
	return maps.Equal(r.Digests, other.Digests) && r.Spec.Hash() == other.Spec.Hash()
}

// IsProven reports whether any run of the revision has been proven or has succeeded.
func (r *Revision) IsProven() bool {
	return r.Maturity == MaturityProven || r.Maturity == MaturitySucceeded
}

func (r *Revision) wasReady() bool {
	return r.Maturity == MaturityProven || r.Maturity == MaturityWasReady
}

// HasPersistentData reports whether the revision can write to a volume that outlives its run.
func (r *Revision) HasPersistentData() bool {
	isPersistent := func(mount pod.Mount) bool {
		volume, _ := r.Spec.FindVolume(mount.Volume)
		return !mount.ReadOnly && volume.StoresData()
	}
	hasImageData := slices.ContainsFunc(r.ImageVolumes, func(mountPath string) bool { return !pod.IsTemporaryImageVolume(mountPath) })
	return hasImageData || r.hasUnknownImageVolumes() || r.hasContainer(func(container *pod.Container) bool {
		return slices.ContainsFunc(container.Mounts, isPersistent)
	})
}

// BuildInitialContainerStatuses returns the container statuses before any process has started, main containers first.
func (r *Revision) BuildInitialContainerStatuses() []pod.ContainerStatus {
	var mainStatuses, otherStatuses []pod.ContainerStatus
	for i := range r.Spec.Containers {
		container := &r.Spec.Containers[i]
		status := pod.ContainerStatus{Name: container.Name, Image: container.Image, Digest: r.Digests[container.Name]}
		if container.Artifact != nil {
			status.Image, _, _ = strings.Cut(container.Artifact.URL, "?") // the query of a signed URL is a credential
		}
		if container.Role == pod.RoleMain {
			mainStatuses = append(mainStatuses, status)
		} else {
			otherStatuses = append(otherStatuses, status)
		}
	}
	return append(mainStatuses, otherStatuses...)
}

func (r *Revision) hasContainer(predicate func(*pod.Container) bool) bool {
	for i := range r.Spec.Containers {
		if predicate(&r.Spec.Containers[i]) {
			return true
		}
	}
	return false
}

func (r *Revision) hasReadinessProbe() bool {
	return r.hasContainer(func(container *pod.Container) bool { return container.ReadinessProbe != nil })
}

// isRollbackDisabled reports whether the manifest sets berth/rollback to false.
func (r *Revision) isRollbackDisabled() bool {
	return r.Spec.Policy.Rollback != nil && !*r.Spec.Policy.Rollback
}
