package cli

import (
	"os"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"berth/test/testutil"
)

// TestMain also installs the test binary as the berth command of the scripts, which must inherit BERTH_SANDBOX.
func TestMain(m *testing.M) {
	testutil.EnterSandbox()
	testscript.Main(m, map[string]func(){"berth": func() { os.Exit(Main()) }})
}
