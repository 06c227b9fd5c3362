package cgroup

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"berth/internal/platform/accounting"
	"berth/test/testutil"
)

func writeCgroupFiles(t *testing.T, files map[string]string) (dir string) {
	t.Helper()
	dir = t.TempDir()
	for name, text := range files {
		testutil.RequireNoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return dir
}

func TestReadCounters_BothVersionsAgree(t *testing.T) {
	expected := accounting.Counters{
		MemoryBytes: 700, PIDCount: 4, CPUTime: 3 * time.Second, OOMKillCount: 2,
		PeriodCount: 50, ThrottledPeriodCount: 20, ThrottledTime: 1500 * time.Millisecond,
	}
	v1Dir := writeCgroupFiles(t, map[string]string{
		"cpuacct.usage": "3000000000\n", "cpu.stat": "nr_periods 50\nnr_throttled 20\nthrottled_time 1500000000\n",
		"memory.usage_in_bytes": "1000\n", "memory.stat": "inactive_file 1\ntotal_inactive_file 300\n",
		"memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 2\n", "pids.current": "4\n",
	})
	v1Dirs := map[string]string{"cpu": v1Dir, "cpuacct": v1Dir, "memory": v1Dir, "pids": v1Dir}
	testutil.AssertEqual(t, "v1", testutil.MustGet(readV1Counters(v1Dirs)), expected)

	v2Dir := writeCgroupFiles(t, map[string]string{
		"cpu.stat":       "usage_usec 3000000\nuser_usec 1\nnr_periods 50\nnr_throttled 20\nthrottled_usec 1500000\n",
		"memory.current": "1000\n", "memory.stat": "active_file 5\ninactive_file 300\n", "pids.current": "4\n",
		"memory.events": "max 9\noom 3\noom_kill 2\noom_group_kill 0\n",
		"io.stat":       "8:0 rbytes=10 wbytes=20 rios=1 wios=2 dbytes=7 dios=1\n7:0 \n8:16 rbytes=1 wbytes=2 rios=1 wios=2\n",
	})
	expected.Disk = accounting.Transfer{ReadBytes: 11, WrittenBytes: 22}
	testutil.AssertEqual(t, "v2", testutil.MustGet(readV2Counters(v2Dir)), expected)
}

func TestReadCounters_MissingFiles(t *testing.T) {
	dir := writeCgroupFiles(t, map[string]string{"cpu.stat": "usage_usec 5\n"})
	testutil.AssertEqual(t, "without controllers", testutil.MustGet(readV2Counters(dir)), accounting.Counters{CPUTime: 5 * time.Microsecond})
	_, err := readV2Counters(filepath.Join(dir, "removed"))
	testutil.AssertEqual(t, "removed group is ErrNotExist", errors.Is(err, fs.ErrNotExist), true)
}
