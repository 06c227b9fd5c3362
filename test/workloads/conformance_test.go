//go:build linux

package workloads

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/archive"
	"berth/test/testutil/registry"
	"berth/test/testutil/vm"
)

// conformanceCase is a pod that runs to completion, and whose main container is named "c". Its YAML fields are entries in flow style.
type conformanceCase struct {
	// image defaults to box:1, and restartPolicy to Never. The pod uses the host's network unless ownNetwork is set.
	image, restartPolicy string
	ownNetwork           bool
	// script, if set, is the command of c.
	script string
	// container and spec are additional entries, and documents follow the pod.
	container, spec, documents string
	// volume, if set, is the source of the volume "v", which c mounts at /v with the additional entries in mount.
	volume, mount string

	// output is the expected log of c, in the format of expectedOutputs.
	output string
	// status lists expected substrings of the JSON status of c. It defaults to exit code 0.
	status []string
	// message is the expected termination message.
	message string
	// refusal, if set, is a substring of the pod's message, and the container must not start.
	refusal string
}

func (c conformanceCase) buildManifest() string {
	container := []string{"name: c", "image: REGISTRY/" + cmp.Or(c.image, "box:1")}
	spec := []string{"restartPolicy: " + cmp.Or(c.restartPolicy, "Never"), fmt.Sprint("hostNetwork: ", !c.ownNetwork)}
	if c.script != "" {
		container = append(container, "command: [sh, -c, "+vm.ToJSON(c.script)+"]")
	}
	if c.volume != "" {
		container = append(container, "volumeMounts: [{name: v, mountPath: /v, "+c.mount+"}]")
		spec = append(spec, "volumes: [{name: v, "+c.volume+"}]")
	}
	return fmt.Sprintf("{kind: Pod, metadata: {labels: {tier: db}, annotations: {owner: ops}}, spec: {containers: [{%s, %s}], %s, %s}}\n%s",
		strings.Join(container, ", "), c.container, strings.Join(spec, ", "), c.spec, c.documents)
}

// TestConformance asserts the behaviors that the kubelet's node conformance tests require of one node.
func TestConformance(t *testing.T) {
	runWithEachRuntime(t, func(f fixture) {
		f.pushImage("echo:1", registry.Busybox{Config: v1.Config{Entrypoint: []string{"echo", "entrypoint"}, Cmd: []string{"cmd"}}})
		f.pushImage("user:1", registry.Busybox{
			Config:  v1.Config{User: "70"},
			Files:   map[string]string{"/etc/passwd": "app:x:70:71::/home/app:/bin/sh\n", "/etc/group": "app:x:71:\nextra:x:72:app\n"},
			Entries: f.copySetuidProgram(),
		})
		f.writeFile("hosts", "192.0.2.1 mounted\n")
		f.writeFile("host/inner/file", "from-host")
		f.runOnHost("ipcmk -M 4096; mount -t tmpfs shm /dev/shm; echo host-shm >/dev/shm/file")
		f.StartAgent()
		groups := []map[pod.Name]conformanceCase{processCases, terminationCases, securityCases, namespaceCases, storageCases, resourceCases}
		for _, cases := range groups {
			for name, test := range cases {
				f.declarePod(name, test.buildManifest())
			}
			for name, test := range cases {
				f.assertConformance(name, test)
			}
		}
	})
}

func (f fixture) assertConformance(name pod.Name, test conformanceCase) {
	f.T.Helper()
	status := f.WaitForStatus(name, func(s pod.Status) bool {
		return s.Phase == pod.PhaseSucceeded || s.Phase == pod.PhaseFailed || s.Update == pod.UpdateRejected ||
			test.refusal != "" && strings.Contains(s.Message, test.refusal)
	})
	if test.refusal != "" {
		f.assertOutput(string(name), status.Message, "~"+test.refusal)
		testutil.AssertEqual(f.T, string(name)+": phase", status.Phase, pod.PhasePending)
		return
	}
	if status.Update == pod.UpdateRejected {
		f.T.Errorf("%s is rejected: %s", name, status.Message)
		return
	}
	container := status.Containers[slices.IndexFunc(status.Containers, func(c pod.ContainerStatus) bool { return c.Name == "c" })]
	if test.status == nil {
		test.status = []string{`"exitCode":0,`}
	}
	for _, expected := range test.status {
		f.assertOutput(string(name)+": status", vm.ToJSON(container), "~"+expected)
	}
	testutil.AssertEqual(f.T, string(name)+": termination message", container.TerminationMessage, test.message)
	if test.output != "" {
		f.assertOutput(string(name), f.RunBerth("logs", string(name), "-c", "c"), test.output)
	}
}

// copySetuidProgram returns the host's id program as /setuid/id, and its libraries. Busybox would drop the privileges.
func (f fixture) copySetuidProgram() []archive.Entry {
	const program = "/usr/bin/id"
	entries := []archive.Entry{{Name: "setuid/id", Mode: 0o4755, Body: string(testutil.MustGet(os.ReadFile(program)))}}
	for library := range strings.FieldsSeq(f.runOnHost("ldd " + program + " | grep -o '/[^ ]*'")) {
		entries = append(entries, archive.File(library[1:], string(testutil.MustGet(os.ReadFile(library)))))
	}
	return entries
}
