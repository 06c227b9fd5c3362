package node

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
	"time"

	"berth/internal/pod"
	"berth/test/testutil"
)

func readTrimmed(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	testutil.RequireNoError(t, err)
	return string(bytes.TrimSpace(data))
}

func TestGolden_StateFile(t *testing.T) {
	const goldenPath = "testdata/consul.json"
	loaded, err := loadStateFile(goldenPath)
	testutil.RequireNoError(t, err)
	expected := keyState{RealityCreateIndex: 41, RemovalConfirmed: true, RestartTokens: []uint64{7, 9}}
	testutil.AssertDeepEqual(t, loaded.pods, map[pod.Name]keyState{"web": expected})

	copied := stateFile{path: filepath.Join(t.TempDir(), "consul.json"), pods: loaded.pods}
	testutil.RequireNoError(t, copied.save())
	testutil.AssertDeepEqual(t, readTrimmed(t, copied.path), readTrimmed(t, goldenPath))
}

func TestGolden_UUIDPodStatus(t *testing.T) {
	golden := readTrimmed(t, "testdata/uuid_status.json")
	var decoded uuidPodStatus
	testutil.RequireNoError(t, json.Unmarshal([]byte(golden), &decoded))
	lastExit := processExit{Time: time.Date(2027, 1, 2, 3, 4, 5, 0, time.UTC), Code: -1, Status: 9}
	process := processStatus{Launchable: "app", EntryPoint: "bin/launch", LastExit: lastExit}
	testutil.AssertDeepEqual(t, decoded, uuidPodStatus{Processes: []processStatus{process}, Status: "launched", Manifest: "id: job"})
	encoded, err := json.Marshal(decoded)
	testutil.RequireNoError(t, err)
	testutil.AssertDeepEqual(t, string(encoded), golden)
}
