package agent

import (
	"net/netip"
	"os"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gofrs/flock"

	"berth/internal/cfg"
	"berth/internal/state/layout"
	"berth/test/testutil"
)

func assertStarterConfig(t *testing.T, paths layout.Layout, expected cfg.Config) {
	t.Helper()
	if actual := loadStarterConfig(paths); !reflect.DeepEqual(actual, expected) {
		t.Errorf("starter config: expected %+v, got %+v", expected, actual)
	}
}

func TestStarterConfig_KeepsSettingsExceptConsul(t *testing.T) {
	paths := layout.Layout{RunDir: t.TempDir()}
	assertStarterConfig(t, paths, cfg.Default())

	expected := cfg.Default()
	expected.Network.Range = netip.MustParsePrefix("10.9.0.0/24")
	expected.Hooks.Required = []string{"check"}
	config := expected
	config.Consul = cfg.Consul{Address: "127.0.0.1:8500", Token: "private-token"}
	testutil.RequireNoError(t, saveStarterConfig(paths, config))
	assertStarterConfig(t, paths, expected)
	stored := string(testutil.MustGet(os.ReadFile(paths.StarterConfigFile())))
	testutil.AssertEqual(t, "the file has the token", strings.Contains(stored, config.Consul.Token), false)
}

func TestWaitForStarter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		paths := layout.Layout{RunDir: t.TempDir()}
		starterLock := flock.New(paths.StartupLockFile())
		defer starterLock.Close()
		testutil.RequireNoError(t, starterLock.Lock())
		time.AfterFunc(time.Second, func() { _ = starterLock.Unlock() })
		start := time.Now()
		unlock := waitForStarter(t.Context(), paths)
		testutil.AssertEqual(t, "wait", time.Since(start).Truncate(time.Second), time.Second)
		testutil.AssertEqual(t, "a starter gets the lock during the early stage", testutil.MustGet(starterLock.TryLock()), false)
		unlock()
		testutil.AssertEqual(t, "a starter gets the lock afterwards", testutil.MustGet(starterLock.TryLock()), true)
	})
}
