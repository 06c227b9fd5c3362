package image

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"berth/test/testutil"
)

// These tests pin the stored format of version 1. Released agents wrote it, so testdata must not be regenerated.

const goldenIndexPath = "testdata/index_v1.json"

func repeatDigest(digit string) string { return "sha256:" + strings.Repeat(digit, 64) }

func TestGolden_IndexEncoding(t *testing.T) {
	decoded := testutil.MustGet(readIndex(goldenIndexPath))
	testutil.AssertEqual(t, "version", decoded.Version, 1)
	testutil.AssertEqual(t, "damagedIn", decoded.CorruptBootID, "earlier-boot")
	testutil.AssertEqual(t, "tag", decoded.Tags["registry.example/app:1"], repeatDigest("a"))
	testutil.AssertEqual(t, "layer", *decoded.Layers[repeatDigest("1")], layerRecord{Dir: "AAAAAAAAAAAA", Bytes: 4096})
	testutil.AssertEqual(t, "used", decoded.Images[repeatDigest("a")].LastUsed, time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC))

	var expected bytes.Buffer
	testutil.RequireNoError(t, json.Compact(&expected, testutil.MustGet(os.ReadFile(goldenIndexPath))))
	testutil.AssertEqual(t, "encoded index", string(testutil.MustGet(json.Marshal(decoded))), expected.String())
}

func TestGolden_StoreLayout(t *testing.T) {
	for _, indexName := range []string{"index.json", "boot-b6f547b605f770b6.json"} {
		t.Run(indexName, func(t *testing.T) {
			dir := t.TempDir()
			layerDirs := []string{filepath.Join(dir, "layers", "AAAAAAAAAAAA"), filepath.Join(dir, "layers", "BBBBBBBBBBBB")}
			for _, layerDir := range layerDirs {
				testutil.RequireNoError(t, os.MkdirAll(layerDir, 0o700))
			}
			testutil.RequireNoError(t, os.WriteFile(filepath.Join(dir, indexName), testutil.MustGet(os.ReadFile(goldenIndexPath)), 0o600))

			store := testutil.MustGet(Open(dir, Options{BootID: "boot-1"}))
			image := testutil.MustGet(store.Get(repeatDigest("a")))
			testutil.AssertDeepEqual(t, image.LayerDirs, layerDirs)
			testutil.AssertDeepEqual(t, image.Config.Entrypoint, []string{"/app"})
		})
	}
}

func TestGolden_LayerKeys(t *testing.T) {
	config := `{"rootfs": {"diff_ids": ["` + repeatDigest("1") + `", "` + repeatDigest("2") + `"]}}`
	descriptor := v1.Descriptor{Digest: testutil.MustGet(v1.NewHash(repeatDigest("3")))}
	layers := addDiffIDKeys(testutil.MustGet(describeLayers([]v1.Descriptor{descriptor, descriptor})),
		testutil.MustGet(parseImageConfig([]byte(config), 2)).diffIDs)
	expected := testutil.MustGet(readIndex(goldenIndexPath)).Images[repeatDigest("a")].LayerKeys
	testutil.AssertDeepEqual(t, []string{layers[0].diffIDKeys[1], layers[1].diffIDKeys[0]}, expected)
}
