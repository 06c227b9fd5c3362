//go:build linux

package artifact

import (
	"bytes"
	"encoding/json"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"berth/internal/platform/account"
	"berth/internal/pod"
	"berth/internal/resource/trust"
	"berth/test/testutil"
)

// These tests pin the stored format of version 1. Released agents wrote it, so the values must not be regenerated.

const goldenRecordPath = "testdata/record_v1.json"

func TestGolden_RecordEncoding(t *testing.T) {
	data := testutil.MustGet(os.ReadFile(goldenRecordPath))
	var decoded record
	testutil.RequireNoError(t, json.Unmarshal(data, &decoded))
	testutil.AssertEqual(t, "record", decoded, record{
		ID: ".scratch-123", SHA256: strings.Repeat("a", 64), Version: "1.2", Name: "web: https://files.test/app.tar.gz",
		VerificationHash: strings.Repeat("c", 64), Bytes: 4096, UnsyncedBootID: "first",
	})
	var expected bytes.Buffer
	testutil.RequireNoError(t, json.Compact(&expected, data))
	testutil.AssertEqual(t, "encoded record", string(testutil.MustGet(json.Marshal(decoded))), expected.String())
}

func TestGolden_StoreLayout(t *testing.T) {
	byURL := pod.Artifact{URL: "https://files.test/app.tar.gz"}
	byVersion := pod.Artifact{Version: &pod.ArtifactVersion{
		Registry: "https://registry.test", Name: "app", ID: "1.2", Tags: map[string]string{"arch": "amd64"},
	}}
	for expectedPrefix, request := range map[string]InstallRequest{
		"web@51a593510699a283-": {Pod: "web", Artifact: byURL},
		"web@e37e936611b519cf-": {Pod: "web", Artifact: byURL, Owner: &account.Account{UID: 1000, GID: 1001}, ReadOnly: true},
		"web@dbfa17c3ffa62b37-": {Pod: "web", Artifact: byVersion, PodID: "hello"},
	} {
		storeDir := t.TempDir()
		installDir := filepath.Join(storeDir, expectedPrefix+strings.Repeat("a", 32))
		testutil.RequireNoError(t, os.MkdirAll(filepath.Join(installDir, "files"), 0o700))
		testutil.RequireNoError(t, os.WriteFile(filepath.Join(installDir, "record.json"), testutil.MustGet(os.ReadFile(goldenRecordPath)), 0o600))

		store := testutil.MustGet(Open(storeDir, Options{BootID: "first", Logger: slog.New(slog.DiscardHandler)}))
		install, _ := store.findInstallation(request, strings.Repeat("a", 64), "")
		testutil.AssertEqual(t, "directory prefix", computeDirPrefix(request), expectedPrefix)
		testutil.AssertEqual(t, "directory", install.Dir, filepath.Join(installDir, "files"))
	}
}

func TestGolden_VerificationHash(t *testing.T) {
	store := &Store{opts: Options{TrustPolicy: testutil.MustGet(trust.Load(trust.Options{}))}}
	artifact := pod.Artifact{DigestURL: "https://files.test/sums", DigestSignatureURL: "https://files.test/sums.sig"}
	const expected = "4bd8afb2e17615fe1eb6bf8fb1ec03c260b8468868f7b22a6260eda7a5eff9ca"
	testutil.AssertEqual(t, "hash", store.hashVerificationSettings(artifact), expected)
}
