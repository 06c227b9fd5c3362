package trust

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"berth/internal/platform/errdefs"
	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/gpg"
)

func TestMain(m *testing.M) { testutil.Main(m) }

const (
	manifest        = "---\nid: web\nlist:\n- a\nconfig: |\n  text\n"
	opsUserID       = "Ops <Ops@example.com>"
	keyCreationTime = "20200101T000000"
	signingTime     = "20200102T000000"
)

func writeTempFile(t testing.TB, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	writeFile(t, path, content)
	return path
}

func writeFile(t testing.TB, path, content string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
}

func mustLoadPolicy(t testing.TB, opts Options) *Policy {
	t.Helper()
	policy, err := Load(opts)
	if err != nil {
		t.Fatal(err)
	}
	return policy
}

func loadPolicyWithKeyring(t testing.TB, keyring string) *Policy {
	return mustLoadPolicy(t, Options{KeyringPath: writeTempFile(t, keyring)})
}

func assertAccepted(t testing.TB, policy *Policy, value string) Signer {
	t.Helper()
	text, signer, err := policy.VerifyManifest(value)
	if err != nil || text != manifest {
		t.Fatalf("VerifyManifest = %q, %v; expected the manifest", text, err)
	}
	return signer
}

func assertRejected(t *testing.T, policy *Policy, value, cause string) {
	t.Helper()
	text, _, err := policy.VerifyManifest(value)
	if text != "" {
		t.Errorf("VerifyManifest returned the text %q for a rejected value", text)
	}
	assertPermanentError(t, err, cause)
}

func assertPermanentError(t *testing.T, err error, cause string) {
	t.Helper()
	if !errdefs.IsPermanent(err) || !strings.Contains(err.Error(), cause) {
		t.Errorf("got %v; expected a permanent error containing %q", err, cause)
	}
}

func toCRLF(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") }

func TestVerifyManifest_ReturnsOnlySignedText(t *testing.T) {
	key := gpg.New(t, opsUserID)
	unknownKey := gpg.New(t, opsUserID)
	policy := loadPolicyWithKeyring(t, key.Export())
	signed := key.Clearsign(manifest)
	for _, value := range []string{
		signed, toCRLF(signed), "\ufeff" + signed, strings.TrimSpace(signed), "\n" + signed + "\n \n",
		key.Clearsign(toCRLF(manifest)),
		strings.Replace(signed, "web\n", "web \t\n", 1),
		key.Clearsign(manifest, "--faked-system-time", time.Now().Add(time.Hour).UTC().Format("20060102T150405")),
	} {
		signer := assertAccepted(t, policy, value)
		if signer.Fingerprint != key.Fingerprint || !slices.Equal(signer.Emails, []string{"ops@example.com"}) {
			t.Errorf("signer = %v", signer)
		}
	}
	for value, cause := range map[string]string{
		manifest:                                 "not signed",
		"run_as: root\n" + signed:                "text before",
		signed + "run_as: root\n":                "text after",
		signed + signed:                          "text after",
		signed[:len(signed)-20]:                  "truncated",
		strings.Replace(signed, "web", "bad", 1): "does not match",
		strings.Replace(signed, "Hash:", "run_as: root\nHash:", 1): "corrupt",
		unknownKey.Clearsign(manifest):                             unknownKey.Fingerprint[24:],
	} {
		assertRejected(t, policy, value, cause)
	}

	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		corrupted := []byte(signed)
		corrupted[random.IntN(len(corrupted))] = byte(random.Uint32())
		if text, _, err := policy.VerifyManifest(string(corrupted)); err == nil && text != manifest {
			t.Fatalf("%q passed as %q", corrupted, text)
		}
	}
}

func TestVerifyManifest_NoKeyring(t *testing.T) {
	policy := mustLoadPolicy(t, Options{})
	signed := gpg.New(t, opsUserID).Clearsign(manifest)
	assertAccepted(t, policy, signed)
	assertAccepted(t, policy, manifest)
	assertRejected(t, policy, signed+"more: 1", "text after")
	quoting := "note: |\n  " + strings.ReplaceAll(signed, "\n", "\n  ")
	if text, isSigned, err := StripSignature(quoting); text != quoting || isSigned || err != nil {
		t.Errorf("a manifest that quotes a message gave %q, %v, %v", text, isSigned, err)
	}
}

func TestVerifyManifest_ValidatesKeysAtCurrentTime(t *testing.T) {
	backdated := []string{"--faked-system-time", signingTime}
	t.Run("expired key", func(t *testing.T) {
		key := gpg.NewWithOptions(t, opsUserID, gpg.Options{Created: keyCreationTime, Expires: "1y"})
		expired := key.Export()
		signed := key.Clearsign(manifest, backdated...)
		assertRejected(t, loadPolicyWithKeyring(t, expired), signed, "has expired")
		key.Run("", "--quick-set-expire", key.Fingerprint, "never")
		assertAccepted(t, loadPolicyWithKeyring(t, key.Export()+expired), signed)
	})
	t.Run("expired subkey", func(t *testing.T) {
		key := gpg.NewWithOptions(t, opsUserID, gpg.Options{Created: keyCreationTime, Usage: "cert"})
		key.AddSubkey(gpg.Options{Created: "20200101T010000", Expires: "1y"})
		assertRejected(t, loadPolicyWithKeyring(t, key.Export()), key.Clearsign(manifest, backdated...), "has expired")
	})
	t.Run("expired signature", func(t *testing.T) {
		key := gpg.NewWithOptions(t, opsUserID, gpg.Options{Created: keyCreationTime})
		signed := key.Clearsign(manifest, append(backdated, "--default-sig-expire", "1d")...)
		assertRejected(t, loadPolicyWithKeyring(t, key.Export()), signed, "has expired")
	})
	t.Run("revoked key", func(t *testing.T) {
		key := gpg.NewWithOptions(t, opsUserID, gpg.Options{Created: keyCreationTime})
		before := key.Export("--armor")
		signed := key.Clearsign(manifest, backdated...)
		assertAccepted(t, loadPolicyWithKeyring(t, before), signed)
		key.Revoke()
		after := key.Export("--armor")
		for _, keyring := range []string{after, before + after, after + before} {
			assertRejected(t, loadPolicyWithKeyring(t, keyring), signed, "revoked")
		}
		policy, _ := Load(Options{KeyringPath: writeTempFile(t, before+key.ReadRevocationCertificate())})
		assertRejected(t, policy, signed, "import keys and revocations")
	})
	t.Run("revoked subkey", func(t *testing.T) {
		key := gpg.NewWithOptions(t, opsUserID, gpg.Options{Created: keyCreationTime, Usage: "cert"})
		key.AddSubkey(gpg.Options{Created: "20200101T010000"})
		before := key.Export()
		signed := key.Clearsign(manifest, backdated...)
		if signer := assertAccepted(t, loadPolicyWithKeyring(t, before), signed); signer.Fingerprint != key.Fingerprint {
			t.Errorf("signer = %v; expected the primary key", signer)
		}
		key.Run("key 1\nrevkey\ny\n2\n\ny\nsave\n", "--command-fd", "0", "--edit-key", key.Fingerprint)
		assertRejected(t, loadPolicyWithKeyring(t, key.Export()), signed, "revoked")
		assertRejected(t, loadPolicyWithKeyring(t, before+key.Export()), signed, "revoked")
	})
}

func TestVerifyManifest_WeakAlgorithms(t *testing.T) {
	key := gpg.NewWithOptions(t, opsUserID, gpg.Options{Algorithm: "rsa2048"})
	policy := loadPolicyWithKeyring(t, key.Export())
	assertAccepted(t, policy, key.Clearsign(manifest))
	assertRejected(t, policy, key.Clearsign(manifest, "--digest-algo", "SHA1"), "too weak")
	assertRejected(t, policy, key.Clearsign(manifest, "--digest-algo", "RIPEMD160"), "")
	short := gpg.NewWithOptions(t, opsUserID, gpg.Options{Algorithm: "rsa1024"})
	assertRejected(t, loadPolicyWithKeyring(t, short.Export()), short.Clearsign(manifest), "too weak")
}

func TestVerifyManifest_SignerEmails(t *testing.T) {
	key := gpg.New(t, opsUserID)
	key.Run("", "--quick-add-uid", key.Fingerprint, "bare@example.com")
	key.Run("", "--quick-add-uid", key.Fingerprint, "Old <old@example.com>")
	before := key.Export()
	key.Run("", "--quick-revoke-uid", key.Fingerprint, "Old <old@example.com>")
	const unsigned = "Boss <boss@example.com>"
	userIDPacket := string([]byte{0xcd, byte(len(unsigned))}) + unsigned
	signer := assertAccepted(t, loadPolicyWithKeyring(t, key.Export()+before+userIDPacket), key.Clearsign(manifest))
	if expected := []string{"bare@example.com", "ops@example.com"}; !slices.Equal(signer.Emails, expected) {
		t.Errorf("Emails = %q; expected %q", signer.Emails, expected)
	}
}

func TestLoad_KeyringEncodings(t *testing.T) {
	first := gpg.New(t, opsUserID)
	second := gpg.New(t, "Dev <dev@example.com>")
	armored := first.Export("--armor") + "# second\n" + second.Export("--armor")
	signed := second.Clearsign(manifest)
	powershell, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(toCRLF(armored))
	if err != nil {
		t.Fatal(err)
	}
	for _, keyring := range []string{
		first.Export() + second.Export(), armored, "\ufeff" + toCRLF(armored), powershell, "Éva's keys\n" + armored,
	} {
		assertAccepted(t, loadPolicyWithKeyring(t, keyring), signed)
	}
}

func TestLoad_InvalidSettingsRejectAll(t *testing.T) {
	key := gpg.New(t, opsUserID)
	good := gpg.WriteKeyring(t, key)
	signed := key.Clearsign(manifest)
	for cause, opts := range map[string]Options{
		"no such file":             {KeyringPath: "/missing"},
		"is a directory":           {KeyringPath: t.TempDir()},
		"no OpenPGP data":          {KeyringPath: writeTempFile(t, "")},
		"gpg --export":             {KeyringPath: writeTempFile(t, key.Export()[:40])},
		"needs [trust] keyr":       {DeployPolicyPath: writeTempFile(t, deployPolicy)},
		"grants nothing":           {KeyringPath: good, DeployPolicyPath: writeTempFile(t, "")},
		"line 1: cannot construct": {KeyringPath: good, DeployPolicyPath: writeTempFile(t, "apps: [a]")},
		"artifact_keyring needs":   {ArtifactKeyringPath: good},
		"artifact_auth needs":      {ArtifactAuth: "build"},
	} {
		policy, err := Load(opts)
		assertPermanentError(t, err, cause)
		assertRejected(t, policy, signed, cause)
		assertPermanentError(t, policy.Authorize(Signer{}, &pod.Spec{}), cause)
		assertPermanentError(t, policy.VerifyArtifact(strings.NewReader(""), nil), cause)
	}
}

func TestVerifyArtifact_DetachedSignatures(t *testing.T) {
	deployer := gpg.New(t, opsUserID)
	builder := gpg.New(t, "CI <ci@example.com>")
	policy := mustLoadPolicy(t, Options{
		KeyringPath: gpg.WriteKeyring(t, deployer), ArtifactAuth: "build", ArtifactKeyringPath: gpg.WriteKeyring(t, builder),
	})
	verify := func(data, signature string) error {
		return policy.VerifyArtifact(strings.NewReader(data), []byte(signature))
	}
	armored := builder.DetachSign("data", "--armor")
	bothSignatures := deployer.DetachSign("data") + builder.DetachSign("data")
	for _, signature := range []string{builder.DetachSign("data"), armored, toCRLF(armored), bothSignatures} {
		if err := verify("data", signature); err != nil {
			t.Error(err)
		}
		assertPermanentError(t, verify("date", signature), "does not match")
	}
	assertPermanentError(t, verify("data", deployer.DetachSign("data")), "not a signing key")
	assertPermanentError(t, verify("data", "<html>"), "unreadable signature")
	assertPermanentError(t, verify("data", builder.Run("data", "--sign")), "unreadable signature")
	if err := policy.VerifyDigests([]byte("data"), []byte(deployer.DetachSign("data"))); err != nil {
		t.Error(err)
	}
	assertPermanentError(t, policy.VerifyDigests([]byte("data"), []byte(armored)), "not a signing key")
}

func TestWatch_KeyringChanges(t *testing.T) {
	key := gpg.New(t, opsUserID)
	other := gpg.New(t, opsUserID)
	signed := key.Clearsign(manifest)
	dir := filepath.Join(t.TempDir(), "not", "yet")
	path := filepath.Join(dir, "keyring")
	policy, _ := Load(Options{KeyringPath: path})
	ctx, cancel := context.WithCancel(t.Context())
	generations := make(chan string, 100)
	done := make(chan error)
	go func() { done <- policy.Watch(ctx, func() { generations <- policy.Generation() }) }()
	last := <-generations
	applyChange := func(change func() error) {
		t.Helper()
		if err := change(); err != nil {
			t.Fatal(err)
		}
		expected := policy.Generation()
		if expected == last {
			t.Fatal("the generation did not change")
		}
		for last != expected {
			select {
			case last = <-generations:
			case <-time.After(20 * time.Second):
				t.Fatal("timed out waiting for Watch to call onChange")
			}
		}
	}
	applyChange(func() error {
		return errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(path, []byte(key.Export()), 0o644))
	})
	assertAccepted(t, policy, signed)
	if again := mustLoadPolicy(t, Options{KeyringPath: path}); again.Generation() != last {
		t.Error("the generation changed after reloading the same files")
	}
	target := gpg.WriteKeyring(t, other)
	applyChange(func() error { return errors.Join(os.Symlink(target, path+".new"), os.Rename(path+".new", path)) })
	assertRejected(t, policy, signed, "not a signing key")
	applyChange(func() error { return os.WriteFile(target, []byte(key.Export()), 0o644) })
	assertAccepted(t, policy, signed)
	applyChange(func() error { return os.Remove(path) })
	assertRejected(t, policy, signed, "no such file")
	cancel()
	if err := <-done; err != nil {
		t.Error(err)
	}
}

func FuzzVerify(f *testing.F) {
	// The key and the seed are in testdata, generated by gpg, because all fuzz workers need the same key.
	policy := mustLoadPolicy(f, Options{KeyringPath: "testdata/keyring.asc"})
	signed, err := os.ReadFile("testdata/manifest.asc")
	if err != nil {
		f.Fatal(err)
	}
	assertAccepted(f, policy, string(signed))
	f.Add(string(signed))
	f.Fuzz(func(t *testing.T, value string) {
		if text, _, err := policy.VerifyManifest(value); err == nil && text != manifest {
			t.Fatalf("%q passed", text)
		}
	})
}
