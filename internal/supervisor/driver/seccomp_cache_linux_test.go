package driver

import (
	"encoding/base64"
	"os"
	"path/filepath"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"berth/test/testutil"
)

func TestSeccompCache_ReusesAFilterOnlyForTheSameProfile(t *testing.T) {
	var cache seccompCache
	// createContainer returns the filter that the runtime was given.
	createContainer := func(action specs.LinuxSeccompAction, runtimeHasCache bool) string {
		config := specs.Spec{Linux: &specs.Linux{Seccomp: &specs.LinuxSeccomp{DefaultAction: action}}}
		if uncached := cache.applyCachedFilter(&config); uncached != nil {
			dir := t.TempDir()
			testutil.RequireNoError(t, os.WriteFile(filepath.Join(dir, compiledFilterFileName), []byte(action), 0o600))
			if runtimeHasCache {
				testutil.RequireNoError(t, os.Link(filepath.Join(dir, compiledFilterFileName), filepath.Join(dir, "cached")))
			}
			cache.storeFilter(*uncached, dir)
		}
		return string(testutil.MustGet(base64.StdEncoding.DecodeString(config.Annotations[compiledFilterAnnotation])))
	}
	testutil.AssertEqual(t, "first filter", createContainer(specs.ActErrno, false), "")
	testutil.AssertEqual(t, "filter of another profile", createContainer(specs.ActKill, true), "")
	testutil.AssertEqual(t, "second filter", createContainer(specs.ActErrno, false), string(specs.ActErrno))
	testutil.AssertEqual(t, "filter that the runtime caches", createContainer(specs.ActKill, true), "")
}
