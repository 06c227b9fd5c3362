package lifecycle

import (
	"fmt"
	"time"

	"berth/internal/pod"
)

// The policy of every simulated manifest.
const (
	simulatedReadyDeadline  = time.Minute
	simulatedRollbackWindow = 2 * time.Minute
)

// behavior is what a simulated manifest does when it is deployed.
type behavior int

const (
	healthy behavior = iota
	crashesBeforeReady
	// crashesAfterReady crashes 1.5 s after each time that it becomes ready, and crashesLate after 11 s.
	crashesAfterReady
	crashesLate
	// crashesOnTraffic crashes 1 s after it starts to receive the client's requests.
	crashesOnTraffic
	// losesReadiness stops being ready after 5 s, and keeps running.
	losesReadiness
	neverReady
	failsToStart
	failsToPull
	rejectedAtProvisioning
	unparsable
	behaviorCount
)

// databaseUse is how a simulated process depends on the database.
type databaseUse int

const (
	noDatabase databaseUse = iota
	// databaseAtStart crashes if the database is down at the end of startDelay. databaseAlways also crashes when it goes down.
	databaseAtStart
	databaseAlways
)

// manifest is a simulated manifest. Manifests that have the same id have the same spec hash.
type manifest struct {
	id, comment                               int
	behavior                                  behavior
	database                                  databaseUse
	startDelay                                time.Duration
	isJob, hasPersistentData, hasPodNetwork   bool
	rollbackTrue, rollbackFalse, deferUpdates bool
	sharesVolume                              bool
	// hasStartupProbe replaces the readiness probe. hasHealthCheck replaces it with the image's HEALTHCHECK.
	hasStartupProbe, hasHealthCheck bool
	// schedule is zero unless the job is scheduled.
	schedule simulatedSchedule
}

func (m manifest) hasUnsharedData() bool { return m.hasPersistentData && !m.sharesVolume }

func (m manifest) String() string {
	type fields manifest // without this method
	return fmt.Sprintf("%+v", fields(m))
}

func (m manifest) computeHash() pod.Hash { return pod.ComputeHash(m.String()) }

func (m manifest) buildSpec() *pod.Spec {
	container := pod.Container{Name: "app", Image: fmt.Sprint("app:", m.id), ReadinessProbe: &pod.Probe{}, Ports: []pod.Port{{HostPort: 80}}}
	if m.hasStartupProbe {
		container.StartupProbe = &pod.Probe{}
	}
	if m.hasStartupProbe || m.hasHealthCheck {
		container.ReadinessProbe = nil
	}
	spec := &pod.Spec{Job: m.isJob, HostNetwork: !m.hasPodNetwork, Compat: pod.CompatOptions{DeferUpdates: m.deferUpdates}}
	spec.Policy = pod.Policy{
		ReadyDeadline: simulatedReadyDeadline, DeletionGracePeriod: pod.DefaultDeletionGracePeriod, RollbackWindow: new(simulatedRollbackWindow),
	}
	m.schedule.applyTo(spec)
	if m.sharesVolume {
		spec.Policy.SharedVolumes = []string{"data"}
	}
	if m.hasPersistentData {
		spec.Volumes = []pod.Volume{{Name: "data", Disk: &pod.Disk{Name: "data"}}}
		container.Mounts = []pod.Mount{{Volume: "data"}}
	}
	if m.rollbackTrue || m.rollbackFalse {
		spec.Policy.Rollback = &m.rollbackTrue
	}
	spec.Containers = []pod.Container{container}
	return spec
}

func (m manifest) buildIntent() Intent {
	intent := Intent{Presence: PresencePresent, Source: pod.SourceInstance, Manifest: m.String(), Hash: m.computeHash()}
	if m.behavior == unparsable {
		intent.RejectionMessage = "unparsable"
	} else {
		intent.Spec = m.buildSpec()
	}
	return intent
}

// buildRevision returns the revision of m after its image tag has been moved tagVersion times.
func (m manifest) buildRevision(tagVersion int) *Revision {
	revision := &Revision{
		Source: pod.SourceInstance, Manifest: m.String(), IntentHash: m.computeHash(), Spec: *m.buildSpec(),
		Digests: map[string]string{"app": fmt.Sprint(m.id, "@", tagVersion)},
	}
	if m.hasHealthCheck {
		revision.HealthChecks = map[string]pod.Probe{"app": {}}
	}
	return revision
}
