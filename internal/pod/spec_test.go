package pod_test

import (
	"bytes"
	"encoding/json"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"

	"berth/internal/pod"
)

// loadGoldenSpec decodes testdata/spec/NAME.json, and returns the spec and the file's content. The file "full" sets
// every released field. The file "empty" has every optional struct present with zero values.
func loadGoldenSpec(t testing.TB, name string) (*pod.Spec, string) {
	t.Helper()
	data, err := os.ReadFile("testdata/spec/" + name + ".json")
	if err != nil {
		t.Fatal(err)
	}
	data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	var spec pod.Spec
	if err := decoder.Decode(&spec); err != nil {
		t.Fatal(err)
	}
	return &spec, string(data)
}

func TestSpec_ReleasedEncoding(t *testing.T) {
	for _, name := range []string{"full", "empty"} {
		spec, expected := loadGoldenSpec(t, name)
		actual, err := json.MarshalIndent(spec, "", "  ")
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(expected, string(actual)+"\n"); diff != "" {
			t.Errorf("%s (-expected +actual):\n%s", name, diff)
		}
	}
}

// Pod records, p2 config file names and cached secrets contain these hashes, so the values must never change.
func TestSpec_ReleasedHashes(t *testing.T) {
	full, _ := loadGoldenSpec(t, "full")
	empty, _ := loadGoldenSpec(t, "empty")
	for expected, spec := range map[pod.Hash]*pod.Spec{
		"a3c0a0236b12fd5e03bac716d1225913d959dd8322c5c6a916355a7e44f89617": full,
		"47dd7ed09ff3cfd152d75607fc3384aacd89ffab34533f5513146a7a1d70998d": empty,
		"e108881fbe3170068140843e535f7b8bc244775fea4878d7c2f29fb717d2c4be": {},
		"8f359417488bd14fc9c77050c69db4d6dae063b78613cb39f4f4845f599aa987": {Containers: []pod.Container{}},
	} {
		if actual := spec.Hash(); actual != expected {
			t.Errorf("spec hash: expected %s, got %s", expected, actual)
		}
	}
}

func TestSpec_ReleasedEnumValues(t *testing.T) {
	const expected = `[["","overlap","recreate"],["Always","OnFailure","Never"],["","init","sidecar"],["","IfNotPresent","Never"],` +
		`["podName","podUID","podIP","hostIP","nodeName","hostCPUs","hostMemory"],["tcp","udp"],` +
		`["","Directory","DirectoryOrCreate","File","FileOrCreate","Socket","CharDevice","BlockDevice"],` +
		`["instance","consul","project"],{"pod":"web","seq":7},"web.7",{"source":"consul","key":"k","value":"v"}]`
	runID := pod.RunID{Pod: "web", RunNumber: 7}
	actual, err := json.Marshal([]any{
		[]any{pod.UpdateAuto, pod.UpdateOverlap, pod.UpdateRecreate},
		[]any{pod.RestartAlways, pod.RestartOnFailure, pod.RestartNever},
		[]any{pod.RoleMain, pod.RoleInit, pod.RoleSidecar},
		[]any{pod.PullAlways, pod.PullIfNotPresent, pod.PullNever},
		[]any{pod.FieldPodName, pod.FieldPodUID, pod.FieldPodIP, pod.FieldHostIP, pod.FieldNodeName, pod.FieldHostCPUs, pod.FieldHostMemory},
		[]any{pod.TCP, pod.UDP},
		[]any{
			pod.HostPathAny, pod.HostPathDirectory, pod.HostPathDirectoryOrCreate, pod.HostPathFile, pod.HostPathFileOrCreate,
			pod.HostPathSocket, pod.HostPathCharDevice, pod.HostPathBlockDevice,
		},
		[]any{pod.SourceInstance, pod.SourceConsul, pod.SourceProject},
		runID, runID.String(),
		pod.Declaration{Source: pod.SourceConsul, Key: "k", Manifest: "v"},
	})
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(expected, string(actual)); diff != "" {
		t.Errorf("(-expected +actual):\n%s", diff)
	}
}
