package pod

import (
	"slices"
	"testing"
)

func TestSelectLastChanged(t *testing.T) {
	newStatus := func(name Name, revision Hash, origin RevisionOrigin) Status {
		return Status{Name: name, IntentHash: "latest", RevisionHash: revision, RevisionOrigin: origin}
	}
	updated := newStatus("updated", "latest", RevisionOrigin{})
	refreshed := newStatus("refreshed", "latest", RevisionOrigin{IsRefresh: true})
	older := newStatus("older", "latest", RevisionOrigin{LaterManifestCount: 1})
	oldest := newStatus("oldest", "latest", RevisionOrigin{LaterManifestCount: 2, IsRefresh: true})
	rolledBack := newStatus("rolled-back", "earlier", RevisionOrigin{})
	for description, test := range map[string]struct {
		members  []Status
		expected []Name
	}{
		"an edit":                       {[]Status{oldest, updated, older}, []Name{"updated"}},
		"an edit that updated no pod":   {[]Status{oldest, older}, []Name{"older"}},
		"a moved tag after an edit":     {[]Status{updated, refreshed, oldest}, []Name{"refreshed"}},
		"an edit that partly failed":    {[]Status{updated, rolledBack, older}, []Name{"updated"}},
		"an edit that was rolled back":  {[]Status{rolledBack, older}, nil},
		"an edit that admission denied": {[]Status{rolledBack}, nil},
	} {
		var names []Name
		for _, status := range SelectLastChanged(test.members) {
			names = append(names, status.Name)
		}
		if !slices.Equal(names, test.expected) {
			t.Errorf("%s: expected %v, got %v", description, test.expected, names)
		}
	}
}
