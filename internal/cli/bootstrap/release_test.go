package bootstrap

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"berth/internal/fleet/gce"
	"berth/packaging"
	"berth/test/testutil"
)

func writeFiles(t *testing.T, dir string, names ...string) {
	for _, name := range names {
		testutil.RequireNoError(t, os.WriteFile(filepath.Join(dir, name), []byte(name), 0o600))
	}
}

func assertLoadFails(t *testing.T, dir, version, expected string) {
	t.Helper()
	if _, err := loadRelease(dir, version); err == nil || !strings.Contains(err.Error(), expected) {
		t.Errorf("expected the error %q, got %v", expected, err)
	}
}

func TestLoadRelease(t *testing.T) {
	dir := t.TempDir()
	assertLoadFails(t, filepath.Join(dir, "missing"), "", "make packages")
	const version = "1.2.0-rc1+3.gabc"
	writeFiles(t, dir, "berth-1.2.0~rc1+3.gabc-1.aarch64.rpm", "berth_1.2.0~rc1+3.gabc_amd64.deb", "berth_"+version+"_linux_amd64.tar.gz",
		"berth_"+version+"_windows_amd64.zip", "berth.x86_64.1.2.0-rc1@3.goo", "notes.txt")
	only := testutil.MustGet(loadRelease(dir, ""))
	testutil.AssertEqual(t, "version", only.version, version)
	testutil.AssertEqual(t, "package count", strings.Count(only.index, "\n"), 4)

	writeFiles(t, dir, "berth_1.1.0_amd64.deb")
	assertLoadFails(t, dir, "", "--version to one of 1.1.0, "+version)
	testutil.AssertEqual(t, "checksum beside another version", testutil.MustGet(loadRelease(dir, version)).indexSum, only.indexSum)
	writeFiles(t, dir, "berth_dev_amd64.deb")
	testutil.AssertEqual(t, "default version", testutil.MustGet(loadRelease(dir, "")).version, "dev")

	testutil.RequireNoError(t, os.WriteFile(filepath.Join(dir, packaging.IndexName), []byte(only.index), 0o600))
	testutil.MustGet(loadRelease(dir, version))
	testutil.RequireNoError(t, os.Truncate(filepath.Join(dir, only.files[0].name), 1))
	assertLoadFails(t, dir, version, "does not match SHA256SUMS")
}

func TestCheckSupports(t *testing.T) {
	r := release{files: []packageFile{{format: "deb", arch: "amd64"}, {format: "tar.gz", arch: "arm64"}}}
	for machine, expected := range map[gce.Machine]bool{
		{Platform: packaging.Linux, Arch: "amd64"}:              true,
		{Platform: packaging.Linux, Arch: "amd64", IsCOS: true}: false,
		{Platform: packaging.Linux, Arch: "arm64", IsCOS: true}: true,
		{Platform: packaging.Linux}:                             true,
		{Platform: packaging.Windows}:                           false,
	} {
		if err := r.checkSupports(machine); (err == nil) != expected {
			t.Errorf("%+v: expected support %v, got error %v", machine, expected, err)
		}
	}
}

// The installers split an index line at white space, and append the name to a URL.
func FuzzParsePackageName(f *testing.F) {
	for _, seed := range []string{"berth_1.0+1_amd64.deb", "berth-1~a-1.x86_64.rpm", "berth_1 2_linux_arm64.tar.gz", "berth_1_amd64.deb\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if _, isPackage := parsePackageName(name); isPackage && strings.ContainsAny(name, " \t\r\n/\\?#%\"") {
			t.Errorf("%q was accepted", name)
		}
	})
}
