//go:build linux

package fleet

import (
	"net/http"
	"strings"
	"testing"

	"berth/internal/api/logentry"
	"berth/internal/metadata"
	"berth/test/testutil"
	"berth/test/testutil/fakecloud"
	"berth/test/testutil/fakecompute"
	"berth/test/testutil/fakegoogle"
	"berth/test/testutil/fakelogging"
	"berth/test/testutil/fakemetadata"
	"berth/test/testutil/vm"
)

func TestCloudLogging_ExplainsFailedApply(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		fakes := fakecloud.New(v.T, fakecompute.Options{})
		fakegoogle.Serve(v.T, map[string]http.Handler{fakelogging.Host: fakes.Logging})
		machine := fakemetadata.DefaultMachine()
		machine.Name = "node-0"
		machine.Zone = zone
		v.Metadata.SetMachine(machine)
		v.RequireNoError(fakes.Compute.AddInstance(fakecompute.Instance{
			Name: machine.Name, Zone: zone, Guest: v.Metadata,
			Metadata: map[string]string{metadata.KeyGuestAttributes: "TRUE", logentry.EnabledKey: "true"},
		}))
		v.StartAgent()
		w := newWorkstation(t, fakes.Env...)
		const line = "cannot parse the config"
		job := newPodManifest(v.DefaultImage(), `printf '%s\033[2J\n' '`+line+`'; exit 3`) + "  restartPolicy: Never\n"
		w.runBerth(1, "apply", w.writeFile(job), "--instance", "node-0").
			assertOutput("Last lines of run 1 of pod web on node-0:\n  | "+line+`\x1b[2J`, "code 3")
		attribute, _ := v.Metadata.GetGuestAttribute(metadata.StatusAttribute)
		testutil.AssertEqual(t, "the guest attribute has the pod's output", strings.Contains(attribute, line), false)

		w.runBerth(0, "logs", "web", "--instance", "node-0", "--run", "1").assertOutput(line)
		w.runBerth(0, "events", "--instance", "node-0", "--trouble").assertOutput("Crashed", "Failed")
	})
}
