package consul

import (
	"slices"
	"testing"

	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/test/testutil"
)

// A node that loses its keys keeps the returned value, so an earlier one would downgrade or remove pods.
func TestListRunningManifests_SelectsTheLatestValueOfAnApplication(t *testing.T) {
	buildMember := func(name pod.Name, running, latest string) *lifecycle.Record {
		return &lifecycle.Record{
			Name: name, Source: pod.SourceConsul, Membership: lifecycle.Membership{Application: "shop"}, IntentHash: pod.ComputeHash(latest),
			Current: &lifecycle.Instance{Manifest: running, IntentHash: pod.ComputeHash(running)},
		}
	}
	for _, latest := range []string{"v2", "invalid"} {
		rolledBack, preparing := buildMember("shop-web", "v1", latest), buildMember("shop-cache", "", latest)
		rolledBack.Rollback = &lifecycle.Rollback{}
		preparing.Current = nil
		records := []*lifecycle.Record{
			rolledBack, buildMember("shop-db", "v2", latest), preparing,
			{Name: "single", Source: pod.SourceConsul}, {Name: "other", Source: pod.SourceInstance},
		}
		for range 2 {
			testutil.AssertDeepEqual(t, listRunningManifests(records), map[pod.Name]string{"berth-app-shop": "v2", "single": ""})
			slices.Reverse(records)
		}
	}
}
