package image

import (
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"berth/test/testutil"
)

func TestSelectManifest(t *testing.T) {
	amd64v3, arm64v8 := processor{"amd64", 1, 3}, processor{"arm64", 8, 8}
	for _, testCase := range []struct {
		host                processor
		platforms, expected string
	}{
		{amd64v3, "linux/arm64 linux/amd64/v3 linux/amd64", "linux/amd64"},
		{amd64v3, "linux/amd64/v4 linux/amd64/v2", "linux/amd64/v2"},
		{amd64v3, "linux/amd64/v4 linux/386", "linux/386"},
		{amd64v3, "linux/386 unknown/unknown linux/x86_64", "linux/x86_64"},
		{amd64v3, "linux/amd64/v8", "linux/amd64/v8"},
		{amd64v3, "linux/amd64/v4 windows/amd64", ""},
		{arm64v8, "linux/arm/v7 linux/arm64/v9 linux/arm64/v8.2 linux/aarch64/v8", "linux/aarch64/v8"},
		{arm64v8, "linux/arm64/v9 linux/386", ""},
	} {
		var children []v1.Descriptor
		for platform := range strings.FieldsSeq(testCase.platforms) {
			children = append(children, v1.Descriptor{Digest: v1.Hash{Hex: platform}, Platform: testutil.MustGet(v1.ParsePlatform(platform))})
		}
		selected, err := testCase.host.selectManifest(children)
		if selected.Hex != testCase.expected || (err != nil) != (testCase.expected == "") {
			t.Errorf("%v among %s: got %q, %v; expected %q", testCase.host, testCase.platforms, selected.Hex, err, testCase.expected)
		}
	}
}

func TestParseImageConfig_ArchitectureAlias(t *testing.T) {
	digest := testutil.MustGet(v1.NewHash(computeDigest(nil)))
	alias := map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[detectProcessor().architecture]
	config := `{"os": "linux", "architecture": "` + alias + `", "rootfs": {"diff_ids": ["` + digest.String() + `"]}}`
	_, err := parseImageConfig([]byte(config), 1)
	testutil.RequireNoError(t, err)
}

func TestCheckRequestedPlatform(t *testing.T) {
	host := processor{architecture: "amd64", minLevel: 1, maxLevel: 2}
	for platform, isExpectedToRun := range map[string]bool{
		"": true, "linux": true, "linux/amd64": true, "linux/x86_64": true, "linux/amd64/v2": true,
		"linux/amd64/v3": false, "linux/arm64": false, "linux/386": false, "windows/amd64": false, "a/b/c/d": false,
	} {
		if err := host.checkRequestedPlatform(platform); (err == nil) != isExpectedToRun {
			t.Errorf("platform %q: got error %v, expected it to run: %v", platform, err, isExpectedToRun)
		}
	}
}
