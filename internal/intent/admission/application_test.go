package admission_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"berth/internal/intent"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/test/testutil"
)

const shopKey = pod.KeyApplicationPrefix + "shop"

// formatWorkloads returns one Pod document for each definition, which is NAME or NAME:DEPENDENCY.
func formatWorkloads(definitions ...string) string {
	var documents []string
	for _, definition := range definitions {
		name, dependency, _ := strings.Cut(definition, ":")
		documents = append(documents, fmt.Sprintf(
			"kind: Pod\nmetadata: {name: %s, annotations: {berth/depends-on: %q}}\nspec: {containers: [{name: app, image: app}]}\n",
			name, dependency))
	}
	return strings.Join(documents, "---\n")
}

// reconcileQueued resolves only the pods that were queued, and updates their records as the planner would.
func (f *fixture) reconcileQueued() {
	for len(f.queued) > 0 {
		name := slices.Min(slices.Collect(maps.Keys(f.queued)))
		delete(f.queued, name)
		record := f.records[name]
		if record == nil {
			record = &lifecycle.Record{Name: name}
		}
		switch desired := f.ResolveIntent(record); desired.Presence {
		case lifecycle.PresenceAbsent:
			delete(f.records, name)
		case lifecycle.PresencePresent:
			f.records[name] = &lifecycle.Record{
				Name: name, Source: desired.Source, Membership: desired.Membership, IntentHash: desired.Hash, Warnings: desired.Warnings,
				Restart: lifecycle.Restart{Token: desired.RestartToken}, RetryToken: desired.RetryToken,
			}
			if desired.Spec == nil {
				f.records[name].Rejection = &lifecycle.Rejection{Reason: desired.Reason, Message: desired.RejectionMessage}
			}
		case lifecycle.PresenceUnknown:
		}
	}
}

func (f *fixture) applyMetadata(instance intent.Snapshot) {
	f.intents.SetSnapshot(pod.SourceInstance, instance)
	f.intents.SetSnapshot(pod.SourceProject, nil)
	f.reconcileQueued()
}

// assertPods compares the records with expected, whose items are NAME, then @APPLICATION for a member, then ! if rejected.
func (f *fixture) assertPods(t *testing.T, expected ...string) {
	t.Helper()
	var actual []string
	for _, name := range slices.Sorted(maps.Keys(f.records)) {
		description := string(name)
		if application := f.records[name].Membership.Application; application != "" {
			description += "@" + string(application)
		}
		if f.records[name].Rejection != nil {
			description += "!"
		}
		actual = append(actual, description)
	}
	testutil.AssertDeepEqual(t, actual, expected)
}

// restartAgent returns a fixture that has only the records of f, each of which is queued.
func (f *fixture) restartAgent() *fixture {
	restarted := newFixture()
	for name, record := range f.records {
		restarted.records[name] = record
		restarted.queued[name] = true
	}
	restarted.reconcileQueued()
	return restarted
}

func TestApplication_MembersFollowTheValue(t *testing.T) {
	f := newFixture()
	value := signaturePrefix + formatWorkloads("web:db", "db")
	f.applyMetadata(intent.Snapshot{shopKey: value})
	f.assertPods(t, "shop-db@shop", "shop-web@shop")
	testutil.AssertEqual(t, "verifications", f.policy.verifyCount, 1)
	desired := f.ResolveIntent(f.records["shop-web"])
	testutil.AssertEqual(t, "declaration", desired.Declaration, pod.Declaration{Source: pod.SourceInstance, Key: shopKey, Manifest: value})
	testutil.AssertDeepEqual(t, desired.Spec.Policy.DependsOn, []pod.Dependency{{Pod: "shop-db"}})

	f.applyMetadata(intent.Snapshot{shopKey: value, "unrelated": "x"})
	testutil.AssertEqual(t, "verifications", f.policy.verifyCount, 1)
	f.applyMetadata(intent.Snapshot{shopKey: formatWorkloads("web", "cache")})
	f.assertPods(t, "shop-cache@shop", "shop-web@shop")
	f.applyMetadata(nil)
	f.assertPods(t)
}

func TestApplication_RejectedValueKeepsEveryPod(t *testing.T) {
	for reason, reject := range map[pod.Reason]func(*fixture) string{
		pod.ReasonInvalidManifest: func(*fixture) string { return formatWorkloads("web", "cache") + "unknown: 1" },
		pod.ReasonUntrusted: func(f *fixture) string {
			f.policy.verifyErr = errors.New("unknown key")
			return formatWorkloads("cache")
		},
		pod.ReasonPolicyDenied: func(f *fixture) string {
			f.policy.authorizeErr = errors.New("no grant")
			return formatWorkloads("cache")
		},
	} {
		t.Run(string(reason), func(t *testing.T) {
			f := newFixture()
			f.applyMetadata(intent.Snapshot{shopKey: formatWorkloads("web", "db")})
			f.applyMetadata(intent.Snapshot{shopKey: reject(f)})
			f.assertPods(t, "shop-db@shop!", "shop-web@shop!")
			testutil.AssertEqual(t, "reason", f.records["shop-db"].Rejection.Reason, reason)

			f = f.restartAgent()
			f.applyMetadata(intent.Snapshot{shopKey: reject(f)})
			f.assertPods(t, "shop-db@shop!", "shop-web@shop!")
			lostRecord := &lifecycle.Record{Name: "shop-queue"}
			testutil.AssertEqual(t, "presence without a record", f.ResolveIntent(lostRecord).Presence, lifecycle.PresenceUnknown)

			f.policy = fakePolicy{generation: "1"}
			f.applyMetadata(intent.Snapshot{shopKey: formatWorkloads("web")})
			f.assertPods(t, "shop-web@shop")
		})
	}
}

func TestApplication_FirstRejectedValueHasAnEntry(t *testing.T) {
	f := newFixture()
	f.applyMetadata(intent.Snapshot{shopKey: formatWorkloads("web:db", "db:web")})
	f.assertPods(t, "shop@shop!")
	testutil.AssertContains(t, f.records["shop"].Rejection.Message, "shop-db -> shop-web -> shop-db")
	f.applyMetadata(intent.Snapshot{shopKey: formatWorkloads("web")})
	f.assertPods(t, "shop-web@shop")
}

func TestApplication_KeyringChangeAdmitsAgain(t *testing.T) {
	f := newFixture()
	f.policy.verifyErr = errors.New("unknown key")
	f.applyMetadata(intent.Snapshot{shopKey: formatWorkloads("web")})
	testutil.AssertDeepEqual(t, f.untrustedHasSpec, []bool{false})
	f.policy = fakePolicy{generation: "2"}
	f.InvalidateCache()
	f.ListDeclaredPods()
	f.reconcileQueued()
	f.assertPods(t, "shop-web@shop")
}

func TestApplication_RemovalNeedsTheOwningSource(t *testing.T) {
	f := newFixture()
	f.intents.SetSnapshot(pod.SourceConsul, intent.Snapshot{shopKey: formatWorkloads("web", "db")})
	f.applyMetadata(nil)
	f = f.restartAgent()
	f.intents.SetSnapshot(pod.SourceInstance, nil)
	f.intents.SetSnapshot(pod.SourceProject, intent.Snapshot{shopKey: formatWorkloads("web")})
	f.reconcileQueued()
	f.assertPods(t, "shop-db@shop", "shop-web@shop")
	testutil.AssertEqual(t, "source", f.records["shop-web"].Source, pod.SourceConsul)

	f.intents.SetSnapshot(pod.SourceConsul, nil)
	f.reconcileQueued()
	f.assertPods(t, "shop-web@shop")
	testutil.AssertEqual(t, "source", f.records["shop-web"].Source, pod.SourceProject)
}

func TestApplication_CollisionRefusesTheNewKey(t *testing.T) {
	shop := formatWorkloads("web", "eu-db")
	for name, testCase := range map[string]struct {
		first, second intent.Snapshot
		expected      []string
		// reporter is the pod whose rejection or warning reports the collision.
		reporter pod.Name
	}{
		"member after pod": {
			intent.Snapshot{"berth-pod-shop-web": validManifest}, intent.Snapshot{shopKey: shop}, []string{"shop@shop!", "shop-web"}, "shop",
		},
		"pod after member": {
			intent.Snapshot{shopKey: shop}, intent.Snapshot{"berth-pod-shop-web": validManifest},
			[]string{"shop-eu-db@shop", "shop-web@shop"}, "shop-web",
		},
		"application after pod": {intent.Snapshot{"berth-pod-shop": validManifest}, intent.Snapshot{shopKey: shop}, []string{"shop"}, "shop"},
		"pod after application": {
			intent.Snapshot{shopKey: shop}, intent.Snapshot{"berth-pod-shop": validManifest},
			[]string{"shop!", "shop-eu-db@shop", "shop-web@shop"}, "shop",
		},
		"member after member": {
			intent.Snapshot{"berth-app-shop-eu": formatWorkloads("db")}, intent.Snapshot{shopKey: shop},
			[]string{"shop@shop!", "shop-eu-db@shop-eu"}, "shop",
		},
		"application after member": {
			intent.Snapshot{shopKey: shop}, intent.Snapshot{"berth-app-shop-web": formatWorkloads("x")},
			[]string{"shop-eu-db@shop", "shop-web@shop"}, "shop-web",
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture()
			f.applyMetadata(testCase.first)
			both := maps.Clone(testCase.first)
			maps.Copy(both, testCase.second)
			for range 2 {
				f.applyMetadata(both)
				f.assertPods(t, testCase.expected...)
				reporter := f.records[testCase.reporter]
				testutil.AssertContains(t, fmt.Sprint(reporter.Rejection, reporter.Warnings), "is already used by")
				f = f.restartAgent()
			}

			f.applyMetadata(both)
			f.applyMetadata(testCase.second)
			alone := newFixture()
			alone.applyMetadata(testCase.second)
			testutil.AssertDeepEqual(t, f.records, alone.records)
		})
	}
}

func TestResolveIntent_CycleAcrossKeys(t *testing.T) {
	f := newFixture()
	snapshot := intent.Snapshot{
		shopKey: formatWorkloads("web:proxy", "db"), "berth-pod-proxy": formatWorkloads("x:shop-web"),
		"berth-pod-client": formatWorkloads("x:proxy"), "berth-pod-self": formatWorkloads("x:self"),
	}
	f.applyMetadata(snapshot)
	f.assertPods(t, "client", "proxy!", "self!", "shop@shop!")
	testutil.AssertContains(t, f.records["proxy"].Rejection.Message, "proxy -> shop-web -> proxy")

	snapshot[shopKey] = formatWorkloads("web", "db")
	f.applyMetadata(snapshot)
	f.assertPods(t, "client", "proxy", "self!", "shop-db@shop", "shop-web@shop")
}

func TestApplication_TokensOfPodAndApplication(t *testing.T) {
	f := newFixture()
	for _, step := range []struct{ applicationToken, webToken, expectedWeb, expectedDatabase string }{
		{"a1", "", "a1", "a1"},
		{"a1", "w1", "w1", "a1"},
		{"a2", "w1", "a2", "a2"},
		{"", "w1", "", ""},
		{"", "w2", "w2", ""},
	} {
		f.applyMetadata(intent.Snapshot{
			shopKey: formatWorkloads("web", "db"), "berth-restart-shop": step.applicationToken, "berth-restart-shop-web": step.webToken,
		})
		testutil.AssertEqual(t, "token of web", f.ResolveIntent(f.records["shop-web"]).RestartToken, step.expectedWeb)
		testutil.AssertEqual(t, "token of db", f.records["shop-db"].Restart.Token, step.expectedDatabase)
	}
}

func TestAdmitManifest_SelectsTheMember(t *testing.T) {
	f := newFixture()
	declaration := pod.Declaration{Key: shopKey, Manifest: formatWorkloads("web", "db")}
	testutil.AssertEqual(t, "member", testutil.MustGet(f.AdmitManifest("shop-web", declaration)).Membership.Member, "web")
	_, err := f.AdmitManifest("shop-cache", declaration)
	testutil.AssertEqual(t, "reason", pod.ReasonOf(err), pod.ReasonInvalidManifest)
}
