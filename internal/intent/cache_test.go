package intent_test

import (
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"berth/internal/intent"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
)

const (
	instance      = pod.SourceInstance
	consul        = pod.SourceConsul
	project       = pod.SourceProject
	webKey        = pod.KeyPodPrefix + "web"
	webRestartKey = pod.KeyRestartPrefix + "web"
)

type fixture struct {
	*intent.Cache
	notifiedPods []pod.Name
	log          strings.Builder
}

func newFixture(enabledSources ...pod.Source) *fixture {
	f := &fixture{}
	onChange := func(name pod.Name) { f.notifiedPods = append(f.notifiedPods, name) }
	f.Cache = intent.NewCache(slog.New(slog.NewTextHandler(&f.log, nil)), onChange, enabledSources...)
	return f
}

// applySnapshot calls SetSnapshot, and returns the pods for which it called onChange.
func (f *fixture) applySnapshot(source pod.Source, snapshot intent.Snapshot) []pod.Name {
	f.notifiedPods = nil
	f.SetSnapshot(source, snapshot)
	return f.notifiedPods
}

func TestLookup(t *testing.T) {
	type sources = map[pod.Source]intent.Snapshot
	const unknown, absent, blockKey = "unknown", "absent", pod.KeyBlockProjectPods
	for name, testCase := range map[string]struct {
		snapshots sources
		owner     pod.Source
		// expected is the manifest, or one of unknown and absent.
		expected     string
		warningCount int
	}{
		"instance overrides all":       {sources{instance: {webKey: "i"}, consul: {webKey: "c"}, project: {webKey: "p"}}, project, "i", 2},
		"consul overrides project":     {sources{instance: {}, consul: {webKey: "c"}, project: {webKey: "p"}}, "", "c", 1},
		"lower-precedence owner":       {sources{instance: {webKey: "i"}}, project, "i", 0},
		"project waits for instance":   {sources{project: {webKey: "p"}}, project, unknown, 0},
		"consul waits for instance":    {sources{consul: {webKey: "c"}}, "", unknown, 0},
		"consul down and not owner":    {sources{instance: {}, project: {webKey: "p"}}, project, "p", 0},
		"consul down and owner":        {sources{instance: {}, project: {webKey: "p"}}, consul, unknown, 0},
		"only the owner removes":       {sources{instance: {}, consul: {}}, project, unknown, 0},
		"the owner removes":            {sources{instance: {}}, instance, absent, 0},
		"no owner and no key":          {sources{}, "", absent, 0},
		"empty manifest is present":    {sources{instance: {webKey: ""}}, instance, "", 0},
		"blocked by the instance":      {sources{instance: {blockKey: "Yes"}, project: {webKey: "p"}}, project, absent, 0},
		"blocked by the project":       {sources{instance: {}, project: {webKey: "p", blockKey: "TRUE"}}, project, absent, 0},
		"unblocked by the instance":    {sources{instance: {blockKey: "0"}, project: {webKey: "p", blockKey: "TRUE"}}, "", "p", 0},
		"invalid block value":          {sources{instance: {blockKey: "ture"}, project: {webKey: "p"}}, project, unknown, 1},
		"instance pod is not affected": {sources{instance: {blockKey: "TRUE", webKey: "i"}, project: {webKey: "p"}}, "", "i", 0},
	} {
		f := newFixture(instance, consul, project)
		for source, snapshot := range testCase.snapshots {
			f.SetSnapshot(source, snapshot)
		}
		result := f.Lookup("web", testCase.owner)
		actual := map[lifecycle.Presence]string{
			lifecycle.PresenceUnknown: unknown, lifecycle.PresenceAbsent: absent, lifecycle.PresencePresent: result.Declaration.Manifest,
		}[result.Presence]
		hasWrongHash := result.Presence == lifecycle.PresencePresent && result.Hash != pod.ComputeHash(actual)
		if actual != testCase.expected || len(result.Warnings) != testCase.warningCount || hasWrongHash {
			t.Errorf("%s: expected %q, got %+v", name, testCase.expected, result)
		}
	}
}

func TestLookup_DisabledOwnerRemovesNothing(t *testing.T) {
	f := newFixture(instance, project)
	for _, source := range []pod.Source{instance, consul, project} {
		f.SetSnapshot(source, nil)
	}
	if result := f.Lookup("web", consul); result.Presence != lifecycle.PresenceUnknown {
		t.Errorf("expected PresenceUnknown, got %+v", result)
	}
	f.SetSnapshot(project, intent.Snapshot{webKey: "p"})
	if result := f.Lookup("web", consul); result.Declaration.Source != project {
		t.Errorf("expected the project's manifest, got %+v", result)
	}
}

func TestLookup_DeclarationKeyPrecedence(t *testing.T) {
	f := newFixture(instance, project)
	f.SetSnapshot(project, intent.Snapshot{pod.KeyKonletDeclaration: "p"})
	snapshot := intent.Snapshot{}
	f.SetSnapshot(instance, snapshot)
	if names := f.ListNames(); len(names) != 0 {
		t.Errorf("%s in project metadata declared %v", pod.KeyKonletDeclaration, names)
	}
	for shadowedCount, key := range []string{pod.KeyKonletDeclaration, pod.KeyContainerDeclaration, pod.KeyPodPrefix + "container"} {
		snapshot[key] = "manifest of " + key
		f.SetSnapshot(instance, snapshot)
		expected := pod.Declaration{Source: instance, Key: key, Manifest: snapshot[key]}
		if result := f.Lookup(pod.KonletPodName, ""); result.Declaration != expected || len(result.Warnings) != shadowedCount {
			t.Errorf("expected %+v and %d warnings, got %+v", expected, shadowedCount, result)
		}
	}
}

func TestSetSnapshot_LogsIgnoredKeysOnce(t *testing.T) {
	f := newFixture(instance)
	snapshot := intent.Snapshot{
		"berth-pod-": "x", "berth-pod-.x": "x", "Berth_Pod_web": "x", "ssh-keys": "x", pod.KeyBlockProjectPods: "no", webRestartKey: "1",
	}
	f.SetSnapshot(instance, snapshot)
	f.SetSnapshot(instance, snapshot)
	if strings.Count(f.log.String(), "key ignored") != 3 || len(f.ListNames()) != 0 {
		t.Errorf("expected no pods and 3 warnings, got pods %v and log:\n%s", f.ListNames(), &f.log)
	}
}

func TestSetSnapshot_NotifiesAffectedPods(t *testing.T) {
	f := newFixture(instance, project)
	select {
	case <-f.Synced():
		t.Fatal("Synced is closed before any snapshot")
	default:
	}
	f.Lookup("old", instance)
	for i, step := range []struct {
		source   pod.Source
		snapshot intent.Snapshot
		expected []pod.Name
	}{
		{instance, intent.Snapshot{webKey: "1"}, []pod.Name{"old", "web"}},
		{project, intent.Snapshot{"berth-pod-all": "1", "tier": "a"}, []pod.Name{"all", "web"}},
		{instance, intent.Snapshot{webKey: "1"}, nil},
		{instance, intent.Snapshot{webKey: "2"}, []pod.Name{"web"}},
		{instance, intent.Snapshot{webKey: "2", webRestartKey: "t"}, []pod.Name{"web"}},
		{instance, intent.Snapshot{"tier": "b"}, []pod.Name{"all", "web"}},
	} {
		if actual := f.applySnapshot(step.source, step.snapshot); !slices.Equal(actual, step.expected) {
			t.Errorf("step %d: expected %v, got %v", i, step.expected, actual)
		}
		<-f.Synced()
	}
	if value, _ := f.GetAttribute("tier"); value != "b" {
		t.Errorf("expected the instance attribute %q, got %q", "b", value)
	}
}

func TestGetToken_DependsOnManifestSource(t *testing.T) {
	f := newFixture(instance, consul, project)
	assertToken := func(expected string) {
		t.Helper()
		if actual := f.GetToken(pod.KeyRestartPrefix, "web", f.Peek("web", "").Declaration.Source); actual != expected {
			t.Errorf("expected token %q, got %q", expected, actual)
		}
	}
	f.SetSnapshot(instance, intent.Snapshot{webRestartKey: "i"})
	assertToken("")
	f.SetSnapshot(project, intent.Snapshot{webKey: "p", webRestartKey: "p"})
	assertToken("i")

	f.SetSnapshot(consul, intent.Snapshot{webKey: "x"})
	assertToken("")
	notified := f.applySnapshot(consul, intent.Snapshot{webKey: "x", webRestartKey: "c", "berth-restart-undeclared": "c"})
	if !slices.Equal(notified, []pod.Name{"web"}) {
		t.Errorf("expected a notification for web only, got %v", notified)
	}
	assertToken("c")
	f.SetSnapshot(instance, intent.Snapshot{webRestartKey: "i", webKey: "y"})
	assertToken("i")
}

func TestSetSnapshot_NotifiesOfRetryAndRollbackTokens(t *testing.T) {
	f := newFixture(instance)
	snapshot := intent.Snapshot{webKey: "x", "berth-pod-db": "x"}
	f.SetSnapshot(instance, snapshot)
	for _, keyPrefix := range []string{pod.KeyRetryPrefix, pod.KeyRollbackPrefix} {
		key := keyPrefix + "web"
		snapshot[key] = key
		notified := f.applySnapshot(instance, snapshot)
		if token := f.GetToken(keyPrefix, "web", instance); !slices.Equal(notified, []pod.Name{"web"}) || token != key {
			t.Errorf("%s: got the token %q and notifications for %v", key, token, notified)
		}
	}
}

func TestSetSnapshot_HashesOnlyChangedManifests(t *testing.T) {
	countAllocations := func(podCount int) float64 {
		f := newFixture(instance)
		snapshot := intent.Snapshot{}
		for i := range podCount {
			snapshot[fmt.Sprint(webKey, i)] = strings.Repeat("x", 1000)
		}
		f.SetSnapshot(instance, snapshot)
		return testing.AllocsPerRun(20, func() {
			snapshot[webKey] += "x"
			if notified := f.applySnapshot(instance, snapshot); len(notified) != 1 {
				t.Fatalf("expected one notification, got %v", notified)
			}
		})
	}
	// Each hash allocates, so hashing unchanged manifests would increase the count.
	if few, many := countAllocations(2), countAllocations(200); many > few+10 {
		t.Errorf("%v allocations with 2 pods, %v with 200", few, many)
	}
}

// A worker that calls Lookup only when it is notified must always have the result that a new cache would return.
func TestSetSnapshot_NotificationsAreComplete(t *testing.T) {
	sources := []pod.Source{instance, consul, project}
	names := []pod.Name{"web", "db", pod.KonletPodName, "recorded"}
	keys := []string{
		webKey, "berth-pod-db", "berth-pod-container", pod.KeyContainerDeclaration, pod.KeyKonletDeclaration, pod.KeyBlockProjectPods, "other",
	}
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		enabledSources := slices.DeleteFunc(slices.Clone(sources), func(pod.Source) bool { return random.IntN(5) == 0 })
		f := newFixture(enabledSources...)
		snapshots := map[pod.Source]intent.Snapshot{}
		owners := map[pod.Name]pod.Source{}
		results := map[pod.Name]intent.LookupResult{}
		for _, name := range names {
			owners[name] = []pod.Source{"", instance, consul, project}[random.IntN(4)]
			results[name] = f.Lookup(name, owners[name])
		}
		for range 20 {
			source := sources[random.IntN(3)]
			next := intent.Snapshot{}
			maps.Copy(next, snapshots[source])
			for range random.IntN(4) {
				key := keys[random.IntN(len(keys))]
				next[key] = []string{"TRUE", "FALSE", "x"}[random.IntN(3)]
				if random.IntN(3) == 0 {
					delete(next, key)
				}
			}
			snapshots[source] = next
			for _, name := range f.applySnapshot(source, next) {
				results[name] = f.Lookup(name, owners[name])
			}

			reference := newFixture(enabledSources...)
			for source, snapshot := range snapshots {
				reference.SetSnapshot(source, snapshot)
			}
			for _, name := range names {
				owner := owners[name]
				expected := reference.Lookup(name, owner)
				if !reflect.DeepEqual(results[name], expected) {
					t.Fatalf("seed %d: pod %s with owner %q in %v:\nexpected %+v\ngot %+v", seed, name, owner, snapshots, expected, results[name])
				}
				hasOwnerSnapshot := snapshots[owner] != nil && slices.Contains(enabledSources, owner)
				if expected.Presence == lifecycle.PresenceAbsent && owner != "" && !hasOwnerSnapshot {
					t.Fatalf("seed %d: pod %s is absent without a snapshot of its owner %s", seed, name, owner)
				}
			}
		}
	}
}
