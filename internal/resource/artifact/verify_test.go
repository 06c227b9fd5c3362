//go:build linux

package artifact

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"strings"
	"testing"

	"berth/internal/pod"
	"berth/internal/resource/trust"
	"berth/test/testutil"
	"berth/test/testutil/gpg"
)

func TestInstall_Signatures(t *testing.T) {
	key := gpg.New(t, "CI <ci@example.com>")
	unknownKey := gpg.New(t, "CI <ci@example.com>")
	keyring := gpg.WriteKeyring(t, key)
	archive := newFixture(t).runScript("hi", "head -c 300000 /dev/urandom >pad; tar cz .")
	signManifest := func(signer *gpg.Key, of string) map[string]string {
		text := "artifact_sha: " + computeChecksum(of) + "\nbuilder: ci\n"
		return map[string]string{".manifest": text, ".manifest.sig": signer.DetachSign(text, "--armor")}
	}
	signBuild := func(signer *gpg.Key, of string) map[string]string {
		return map[string]string{".sig": signer.DetachSign(of)}
	}
	both := signManifest(key, "other")
	maps.Copy(both, signBuild(key, archive))
	for _, testCase := range []struct {
		auth  trust.ArtifactAuth
		files map[string]string
		cause string
	}{
		{"build", signBuild(key, archive), ""},
		{"build", signBuild(key, "other"), "does not match"},
		{"build", signBuild(unknownKey, archive), "not a signing key"},
		{"build", signManifest(key, archive), "app.sig: not found"},
		{"manifest", signManifest(key, archive), ""},
		{"manifest", signManifest(key, "other"), "build manifest: sha256 mismatch"},
		{"manifest", signManifest(unknownKey, archive), "not a signing key"},
		{"manifest", both, "build manifest: sha256 mismatch"},
		{"either", signManifest(key, archive), ""},
		{"either", signBuild(key, archive), ""},
		{"either", both, ""},
		{"either", signBuild(key, "other"), "does not match"},
		{"either", nil, "not found"},
	} {
		t.Run(string(testCase.auth)+" "+testCase.cause, func(t *testing.T) {
			f := newFixture(t)
			f.setTrustOptions(trust.Options{ArtifactAuth: testCase.auth, ArtifactKeyringPath: keyring})
			f.serveFile("/app", archive)
			for suffix, content := range testCase.files {
				f.serveFile("/app"+suffix, content)
			}
			if req := newRequest("http://files.test/app?x=1"); testCase.cause == "" {
				f.mustInstall(req, "hi")
			} else {
				f.assertInstallError(req, classUnverified, testCase.cause)
			}
		})
	}
}

func TestInstall_UsesCurrentTrustPolicy(t *testing.T) {
	f := newFixture(t)
	key := gpg.New(t, "CI <ci@example.com>")
	archive := f.buildArchive("hi")
	keyring := gpg.WriteKeyring(t, key)
	f.serveFile("/app", archive)
	req := newRequest("")
	req.Artifact = pod.Artifact{Version: &pod.ArtifactVersion{Registry: baseURL, Name: "app", ID: "1"}}
	f.serveFile("/discover/hello", `{"location": "`+baseURL+`/app"}`)
	pinned := req
	pinned.Digest = f.mustInstall(req, "hi").Digest

	f.setTrustOptions(trust.Options{KeyringPath: keyring, ArtifactAuth: "build"})
	f.assertInstallError(req, classUnverified, "registry response has no location")
	f.serveFile("/discover/hello", `{"location": "`+baseURL+`/app", "signature_location": "`+baseURL+`/sig"}`)
	f.setHandler("/sig", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) })
	f.assertInstallError(req, classRetryable, "503")
	f.serveFile("/sig", key.DetachSign(archive))
	f.mustInstall(req, "hi")

	reverified := pinned
	reverified.Reverify = true
	f.takeRequests()
	f.mustInstall(reverified, "hi")
	testutil.AssertEqual(t, "requests with an unchanged keyring", len(f.takeRequests()), 0)

	key.Revoke()
	testutil.RequireNoError(f, os.WriteFile(keyring, []byte(key.Export()), 0o644))
	f.assertInstallError(req, classUnverified, "revoked")
	f.assertInstallError(reverified, classUnverified, "revoked")
	testutil.RequireNoError(f, os.Remove(keyring))
	f.assertInstallError(req, classPermanent, "unusable")
	f.mustInstall(pinned, "hi")
	testutil.RequireNoError(f, f.store.RemovePod(t.Context(), "web"))
	f.mustInstall(pinned, "hi")
}

func TestInstall_DigestFiles(t *testing.T) {
	f := newFixture(t)
	key := gpg.New(t, "Ops <ops@example.com>")
	f.setTrustOptions(trust.Options{KeyringPath: gpg.WriteKeyring(t, key)})
	const tree = `echo x >'back\slash'; ln -s bin/launch alias; ln -s bin dir; ln -s /etc/hostname absolute; `
	good := f.runScript("hi", tree+`sha256sum -b alias; find . -type f -exec sha256sum {} +`)
	f.serveFile("/app", f.runScript("hi", tree+"tar cz ."))
	req := newRequest(baseURL + "/app")
	req.Artifact.DigestURL = baseURL + "/sums"
	f.assertInstallError(req, classUnverified, "not found")
	_, rest, _ := strings.Cut(good, "\n")
	for cause, text := range map[string]string{
		"is not in the digest file": rest,
		"not in the artifact":       good + computeChecksum("") + "  extra\n",
		"duplicate entry":           good + rest,
		"does not match":            computeChecksum("") + "  alias\n" + rest,
		"line 1 is not":             "root:secret",
	} {
		f.serveFile("/sums", text)
		f.assertInstallError(req, classUnverified, cause)
	}
	f.serveFile("/sums", "\ufeff"+strings.ReplaceAll(good, "\n", "\r\n"))
	f.mustInstall(req, "hi")

	req.Artifact.DigestSignatureURL = baseURL + "/sums.sig"
	f.serveFile("/sums.sig", key.DetachSign(good))
	f.assertInstallError(req, classUnverified, "does not match")
	f.serveFile("/sums", good)
	f.mustInstall(req, "hi")
}

func TestParseDigests_RoundTrip(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	escape := strings.NewReplacer(`\`, `\\`, "\n", `\n`, "\r", `\r`)
	for range 1000 {
		name := make([]byte, 1+random.IntN(8))
		for i := range name {
			name[i] = "an r*\\\n\r"[random.IntN(8)]
		}
		sums, err := parseDigests(`\` + computeChecksum(string(name)) + "  ./" + escape.Replace(string(name)) + "\n")
		if err != nil || fmt.Sprintf("%x", sums[string(name)]) != computeChecksum(string(name)) {
			t.Fatalf("%q gave %x, %v", name, sums, err)
		}
	}
}

func FuzzParseDigests(f *testing.F) {
	f.Add(computeChecksum("") + "  a\n\\" + computeChecksum("") + " *b\\n\r\n")
	f.Fuzz(func(t *testing.T, text string) {
		if sums, err := parseDigests(text); err == nil && len(sums) > strings.Count(text, "\n")+1 {
			t.Fatalf("%d entries", len(sums))
		}
	})
}

func FuzzParseLocation(f *testing.F) {
	for _, seed := range []string{"gs://b/o#1", "https://u:p@h/p?q", "file:///a%20b", "/a"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		l, err := parseLocation(text)
		if err != nil {
			return
		}
		if sig := l.withSuffix(".sig"); sig.String() != l.String()+".sig" || l.url.Scheme != "file" && l.url.Host == "" {
			t.Fatalf("%v with the suffix .sig is %v", l, sig)
		}
	})
}
