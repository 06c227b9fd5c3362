package pod

import (
	"cmp"
	"slices"
)

// RevisionOrigin relates a revision of an application's pod to the changes of the application. It is zero for any other pod.
// Its JSON form is stored.
type RevisionOrigin struct {
	// LaterManifestCount is the number of later values of the application's key that left the revision unchanged.
	LaterManifestCount int `json:"laterManifests,omitempty"`
	// IsRefresh is set if the revision came from a moved tag, with no change of the key.
	IsRefresh bool `json:"refresh,omitempty"`
}

// SelectLastChanged returns those of members, the pods of one application, that run a revision from the application's last
// change. An edit that updated no pod does not count as a change. The result is empty if that change has been rolled back, or has
// not reached any pod.
func SelectLastChanged(members []Status) []Status {
	upToDate := slices.DeleteFunc(slices.Clone(members), func(status Status) bool {
		return status.RevisionHash == "" || status.RevisionHash != status.IntentHash
	})
	if len(upToDate) == 0 {
		return nil
	}
	newest := slices.MinFunc(upToDate, func(a, b Status) int { return cmp.Compare(a.LaterManifestCount, b.LaterManifestCount) })
	if newest.LaterManifestCount > 0 && len(upToDate) < len(members) {
		return nil // The last change concerns only the pods that do not run it.
	}
	changed := slices.DeleteFunc(upToDate, func(status Status) bool { return status.LaterManifestCount != newest.LaterManifestCount })
	// A refresh is later than the manifest whose tags it resolved again.
	if slices.ContainsFunc(changed, func(status Status) bool { return status.IsRefresh }) {
		return slices.DeleteFunc(changed, func(status Status) bool { return !status.IsRefresh })
	}
	return changed
}

// NeedsExplicitRollback reports whether a rollback of the pod's application must be refused if it selects this pod: the pod allows
// no automatic rollback, as a database does not, and the latest value left it unchanged. The user may mean to undo that value, for
// example the removal of a service, and not the pod's earlier update.
func (s Status) NeedsExplicitRollback() bool {
	return s.LaterManifestCount > 0 && (s.Strategy == nil || !s.Strategy.Rollback)
}
