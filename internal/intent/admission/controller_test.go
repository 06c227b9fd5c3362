package admission_test

import (
	"errors"
	"log/slog"
	"maps"
	"runtime"
	"slices"
	"strings"
	"testing"

	"berth/internal/intent"
	"berth/internal/intent/admission"
	"berth/internal/metadata"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/resource/trust"
	"berth/test/testutil"
)

const (
	podKey        = pod.KeyPodPrefix + "web"
	validManifest = "kind: Pod\nspec: {containers: [{name: web, image: app}]}"
	// signaturePrefix is the signature that fakePolicy removes. It is not valid YAML.
	signaturePrefix = "@signed@"
)

type fakePolicy struct {
	generation              string
	verifyErr, authorizeErr error
	verifyCount             int
}

func (p *fakePolicy) Generation() string { return p.generation }

func (p *fakePolicy) VerifyManifest(signedManifest string) (string, trust.Signer, error) {
	p.verifyCount++
	var signer trust.Signer
	return strings.TrimPrefix(signedManifest, signaturePrefix), signer, p.verifyErr
}

func (p *fakePolicy) Authorize(trust.Signer, *pod.Spec) error { return p.authorizeErr }

type fixture struct {
	*admission.Controller
	intents  *intent.Cache
	policy   fakePolicy
	identity metadata.Identity
	record   lifecycle.Record
	// untrustedHasSpec has one entry per call of the UntrustedFunc: whether the call had a spec.
	untrustedHasSpec []bool
	// records and queued are the state of the fake reconciler in application_test.go.
	records map[pod.Name]*lifecycle.Record
	queued  map[pod.Name]bool
}

func newFixture() *fixture {
	f := &fixture{
		policy:  fakePolicy{generation: "1"},
		record:  lifecycle.Record{Name: "web"},
		records: map[pod.Name]*lifecycle.Record{},
		queued:  map[pod.Name]bool{},
	}
	f.intents = intent.NewCache(slog.New(slog.DiscardHandler), func(name pod.Name) { f.queued[name] = true },
		pod.SourceInstance, pod.SourceConsul, pod.SourceProject)
	f.Controller = admission.New(&f.policy, admission.Dependencies{
		Intents:     f.intents,
		GetIdentity: func() (metadata.Identity, bool) { return f.identity, f.identity.Name != "" },
		OnUntrusted: func(_ pod.Name, _ pod.Declaration, spec *pod.Spec) {
			f.untrustedHasSpec = append(f.untrustedHasSpec, spec != nil)
		},
		ListRecords: func() []*lifecycle.Record { return slices.Collect(maps.Values(f.records)) },
		EnqueuePod:  func(name pod.Name) { f.queued[name] = true },
	})
	return f
}

func (f *fixture) resolveSnapshots(instance, project intent.Snapshot) lifecycle.Intent {
	f.intents.SetSnapshot(pod.SourceInstance, instance)
	f.intents.SetSnapshot(pod.SourceProject, project)
	return f.ResolveIntent(&f.record)
}

func (f *fixture) resolveManifest(text string) lifecycle.Intent {
	return f.resolveSnapshots(intent.Snapshot{podKey: text}, nil)
}

func TestResolveIntent_ValidManifest(t *testing.T) {
	signed := signaturePrefix + validManifest + "\n---\nkind: Ingress"
	desired := newFixture().resolveSnapshots(
		intent.Snapshot{podKey: signed, pod.KeyRestartPrefix + "web": "token"}, intent.Snapshot{podKey: validManifest})
	if desired.Spec == nil || len(desired.Warnings) != 2 {
		t.Fatalf("expected a spec and two warnings, got %+v", desired)
	}
	testutil.AssertDeepEqual(t, desired.Presence, lifecycle.PresencePresent)
	testutil.AssertDeepEqual(t, desired.Declaration, pod.Declaration{Source: pod.SourceInstance, Key: podKey, Manifest: signed})
	testutil.AssertDeepEqual(t, desired.Hash, pod.ComputeHash(signed))
	testutil.AssertDeepEqual(t, desired.Spec.Containers[0].Image, "app")
	testutil.AssertDeepEqual(t, desired.RestartToken, "token")
	testutil.AssertDeepEqual(t, desired.Reason, "")
	testutil.AssertContains(t, desired.Warnings[0], "is shadowed")
	testutil.AssertContains(t, desired.Warnings[1], "Ingress")
}

func TestResolveIntent_UndeclaredPod(t *testing.T) {
	f := newFixture()
	f.record.Source = pod.SourceInstance
	testutil.AssertDeepEqual(t, f.ResolveIntent(&f.record), lifecycle.Intent{Presence: lifecycle.PresenceUnknown})
	testutil.AssertDeepEqual(t, f.resolveSnapshots(nil, nil), lifecycle.Intent{Presence: lifecycle.PresenceAbsent})
}

func TestResolveIntent_Rejections(t *testing.T) {
	policyErr := errors.New("rejected by the fake policy")
	for name, testCase := range map[string]struct {
		manifest                string
		verifyErr, authorizeErr error
		expectedReason          pod.Reason
		expectedMessage         string
		expectedUntrusted       []bool
	}{
		"signature is checked before syntax": {"[", policyErr, nil, pod.ReasonUntrusted, "fake policy", []bool{false}},
		"invalid manifest":                   {"kind: Pod", nil, policyErr, pod.ReasonInvalidManifest, "spec: is required", nil},
		"deploy policy":                      {validManifest, nil, policyErr, pod.ReasonPolicyDenied, "fake policy", []bool{true}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture()
			f.policy.verifyErr = testCase.verifyErr
			f.policy.authorizeErr = testCase.authorizeErr
			f.resolveManifest(testCase.manifest)
			desired := f.resolveManifest(testCase.manifest)
			// A rejected manifest must be present, or the running pod would be removed.
			testutil.AssertDeepEqual(t, desired.Presence, lifecycle.PresencePresent)
			testutil.AssertDeepEqual(t, desired.Spec, nil)
			testutil.AssertDeepEqual(t, desired.Reason, testCase.expectedReason)
			testutil.AssertContains(t, desired.RejectionMessage, testCase.expectedMessage)
			testutil.AssertDeepEqual(t, f.untrustedHasSpec, testCase.expectedUntrusted)
		})
	}
}

func TestResolveIntent_ReportsOnlyNewUntrustedDeploys(t *testing.T) {
	hash := pod.ComputeHash(validManifest)
	current := &lifecycle.Instance{}
	current.IntentHash = hash
	for name, testCase := range map[string]struct {
		record        lifecycle.Record
		expectedCount int
	}{
		"already recorded":             {lifecycle.Record{IntentHash: hash, Rejection: &lifecycle.Rejection{TrustGeneration: "1"}}, 0},
		"recorded under other keyring": {lifecycle.Record{IntentHash: hash, Rejection: &lifecycle.Rejection{TrustGeneration: "0"}}, 1},
		"recorded for other manifest":  {lifecycle.Record{IntentHash: "x", Rejection: &lifecycle.Rejection{TrustGeneration: "1"}}, 1},
		"already running":              {lifecycle.Record{Current: current}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture()
			f.record = testCase.record
			f.record.Name = "web"
			f.policy.verifyErr = errors.New("unknown key")
			testutil.AssertDeepEqual(t, f.resolveManifest(validManifest).Reason, pod.ReasonUntrusted)
			testutil.AssertDeepEqual(t, len(f.untrustedHasSpec), testCase.expectedCount)
		})
	}
}

func TestResolveIntent_Caching(t *testing.T) {
	f := newFixture()
	f.resolveManifest(validManifest)
	f.InvalidateCache()
	moved := f.resolveSnapshots(nil, intent.Snapshot{podKey: validManifest})
	testutil.AssertDeepEqual(t, moved.Source, pod.SourceProject)
	testutil.AssertDeepEqual(t, f.policy.verifyCount, 1)

	edited := validManifest + "\n# edited"
	f.resolveManifest(edited)
	testutil.AssertDeepEqual(t, f.policy.verifyCount, 2)

	f.policy.generation = "2"
	f.policy.verifyErr = errors.New("revoked key")
	f.InvalidateCache()
	desired := f.resolveManifest(edited)
	testutil.AssertDeepEqual(t, desired.Reason, pod.ReasonUntrusted)
	testutil.AssertDeepEqual(t, desired.TrustGeneration, "2")
}

func TestResolveIntent_KeyChangeSelectsFormat(t *testing.T) {
	f := newFixture()
	f.record.Name = pod.KonletPodName
	for _, key := range pod.ListManifestKeys(pod.KonletPodName) {
		desired := f.resolveSnapshots(intent.Snapshot{key: validManifest}, nil)
		testutil.AssertDeepEqual(t, desired.Spec.Compat.BlockOnKonlet, !strings.HasPrefix(key, pod.KeyPodPrefix))
	}
}

func TestResolveIntent_NodeSelector(t *testing.T) {
	const present, absent, unknown = lifecycle.PresencePresent, lifecycle.PresenceAbsent, lifecycle.PresenceUnknown
	for selector, expected := range map[string]struct{ withoutIdentity, withIdentity lifecycle.Presence }{
		"role: web, tier: project":                      {present, present},
		"role: db":                                      {absent, absent},
		"missing: ''":                                   {absent, absent},
		"kubernetes.io/os: " + runtime.GOOS:             {present, present},
		"beta.kubernetes.io/arch: " + runtime.GOARCH:    {present, present},
		"kubernetes.io/hostname: vm-1":                  {unknown, present},
		"kubernetes.io/hostname: vm-1, role: db":        {absent, absent},
		"topology.kubernetes.io/zone: europe-west1-c":   {unknown, absent},
		"topology.kubernetes.io/zone: europe-west1-b":   {unknown, present},
		"topology.kubernetes.io/region: 'europe-west1'": {unknown, present},
	} {
		t.Run(selector, func(t *testing.T) {
			text := "kind: Pod\nspec: {nodeSelector: {" + selector + "}, containers: [{name: web, image: app}]}"
			instance := intent.Snapshot{"role": "web"}
			project := intent.Snapshot{podKey: text, "role": "db", "tier": "project"}
			f := newFixture()
			testutil.AssertDeepEqual(t, f.resolveSnapshots(instance, project).Presence, expected.withoutIdentity)
			f.identity = metadata.Identity{Name: "vm-1", Zone: "europe-west1-b"}
			testutil.AssertDeepEqual(t, f.resolveSnapshots(instance, project).Presence, expected.withIdentity)
			// The selector is ignored outside project metadata.
			testutil.AssertDeepEqual(t, f.resolveManifest(text).Presence, present)
		})
	}
}

func TestAdmitManifest_UsesPresentPolicy(t *testing.T) {
	f := newFixture()
	declaration := pod.Declaration{Key: podKey, Manifest: signaturePrefix + validManifest}
	f.resolveSnapshots(intent.Snapshot{podKey: declaration.Manifest}, nil)
	spec, err := f.AdmitManifest("web", declaration)
	testutil.RequireNoError(t, err)
	testutil.AssertEqual(t, "image", spec.Containers[0].Image, "app")

	// The generation is unchanged, as when a key expires.
	f.policy.authorizeErr = errors.New("no grant")
	_, err = f.AdmitManifest("web", declaration)
	testutil.AssertEqual(t, "reason", pod.ReasonOf(err), pod.ReasonPolicyDenied)
	f.policy.verifyErr = errors.New("expired")
	_, err = f.AdmitManifest("web", declaration)
	testutil.AssertEqual(t, "reason", pod.ReasonOf(err), pod.ReasonUntrusted)
}

func TestInvalidateIntent_AdmitsAgain(t *testing.T) {
	f := newFixture()
	f.policy.verifyErr = errors.New("the signature is dated in the future")
	f.resolveSnapshots(intent.Snapshot{podKey: validManifest}, nil)
	f.policy.verifyErr = nil
	testutil.AssertEqual(t, "cached reason", f.ResolveIntent(&f.record).Reason, pod.ReasonUntrusted)
	f.InvalidateIntent("web")
	testutil.AssertEqual(t, "reason", f.ResolveIntent(&f.record).Reason, "")
}

func TestResolveIntent_WarnsWhileAnEarlierReadingRuns(t *testing.T) {
	const text = "kind: Pod\nspec: {automountServiceAccountToken: false, containers: [{name: web, image: app}]}"
	f := newFixture()
	desired := f.resolveManifest(text)
	f.record.Current = &lifecycle.Instance{IntentHash: desired.Hash, Spec: *desired.Spec}
	testutil.AssertDeepEqual(t, f.resolveManifest(text).Warnings, nil)

	f.record.Current.Spec.BlockMetadata = false
	testutil.AssertContains(t, strings.Join(f.resolveManifest(text).Warnings, "\n"), "`berth restart web`")
	testutil.AssertDeepEqual(t, f.resolveManifest("# edited\n"+text).Warnings, nil)
}

func TestResolveIntent_DecodesBeforeVerifying(t *testing.T) {
	f := newFixture()
	utf16Text := "\xff\xfe"
	for _, char := range signaturePrefix + validManifest {
		utf16Text += string(char) + "\x00"
	}
	testutil.AssertDeepEqual(t, f.resolveManifest(utf16Text).Spec, f.resolveManifest(validManifest).Spec)
	testutil.AssertEqual(t, "reason", f.resolveManifest(validManifest+" # Gr\xfc\xdfe").Reason, pod.ReasonInvalidManifest)
}
