package accounting

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"berth/test/testutil"
)

const networkDevices = `Inter-|   Receive                            |  Transmit
 face |bytes packets errs drop fifo frame compressed multicast|bytes packets errs drop fifo colls carrier compressed
    lo:  900 9 0 0 0 0 0 0  900 9 0 0 0 0 0 0
  eth0:12345678901 5 0 0 0 0 0 0  70 2 0 0 0 0 0 0
  tun0:    1 1 0 0 0 0 0 0   2 1 0 0 0 0 0 0
`

func TestParseNetworkDevices(t *testing.T) {
	testutil.AssertEqual(t, "traffic", parseNetworkDevices(networkDevices), Transfer{ReadBytes: 12345678902, WrittenBytes: 72})
}

func TestReadKernelFile_LongerThanBuffer(t *testing.T) {
	path := filepath.Join(t.TempDir(), "cgroup.procs")
	expected := strings.Repeat("12345\n", 3000)
	testutil.RequireNoError(t, os.WriteFile(path, []byte(expected), 0o600))
	testutil.AssertEqual(t, "has the whole content", testutil.MustGet(ReadKernelFile(path)) == expected, true)
}

func FuzzFindCount(f *testing.F) {
	for _, seed := range []string{networkDevices, "oom_kill_disable 1\noom_kill 2\n", "oom_kill -1", "oom_kill 99999999999999999999"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		parseNetworkDevices(text)
		testutil.AssertEqual(t, "count is negative", FindCount(text, "oom_kill") < 0, false)
		testutil.AssertEqual(t, "count of the first line", FindCount("oom_kill_disable 1\noom_kill 7\n"+text, "oom_kill"), 7)
	})
}
