package cli

import (
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/logging/apiv2/loggingpb"
	"github.com/rogpeppe/go-internal/testscript"
	"google.golang.org/api/logging/v2"
	"google.golang.org/protobuf/encoding/protojson"

	"berth/internal/api/logentry"
	"berth/internal/metadata"
	"berth/test/testutil/fakecloud"
	"berth/test/testutil/fakecompute"
	"berth/test/testutil/fakelogging"
)

type cloudKey struct{}

// TestCloudLoggingScripts runs the berth command against the fakes of the Compute and Logging APIs. The instances web-1 and web-2
// have the label role=web and export their logs. The instance quiet does not.
func TestCloudLoggingScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata/cloudlogging",
		Setup: func(env *testscript.Env) error {
			cloud := fakecloud.New(t, fakecompute.Options{ProjectMetadata: map[string]string{metadata.KeyGuestAttributes: "TRUE"}})
			env.Values[cloudKey{}] = cloud
			env.Vars = append(append(env.Vars, cloud.Env...), "TZ=UTC", "CRASH_MARKER="+fakecompute.CrashMarker)
			for _, name := range []string{"BERTH_SANDBOX", metadata.HostEnv} {
				env.Setenv(name, os.Getenv(name))
			}
			quiet := fakecompute.Instance{Name: "quiet", Zone: fakecloud.Zone, Guest: &fakecompute.SimulatedGuest{}}
			errs := []error{cloud.Compute.AddInstance(quiet)}
			for _, name := range []string{"web-1", "web-2"} {
				errs = append(errs, cloud.Compute.AddInstance(fakecompute.Instance{
					Name: name, Zone: fakecloud.Zone, Labels: map[string]string{"role": "web"},
					Metadata: map[string]string{logentry.EnabledKey: "true"}, Guest: &fakecompute.SimulatedGuest{},
				}))
			}
			return errors.Join(errs...)
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"write-entry": writeCloudEntry,
			"deny-reads": func(ts *testscript.TestScript, _ bool, _ []string) {
				ts.Value(cloudKey{}).(*fakecloud.Cloud).Logging.SetReadOptions(fakelogging.ReadOptions{DeniesReads: true})
			},
			"assert-exit": assertExitCode,
			"wait-match":  waitForMatch,
		},
	})
}

// writeCloudEntry implements "write-entry INSTANCE AGE LOG PAYLOAD LABEL=VALUE...". PAYLOAD is text or a JSON object.
func writeCloudEntry(ts *testscript.TestScript, _ bool, args []string) {
	age, err := time.ParseDuration(args[1])
	ts.Check(err)
	labels := map[string]string{logentry.LabelInstance: args[0]}
	for _, label := range args[4:] {
		key, value, _ := strings.Cut(label, "=")
		labels[key] = value
	}
	entry := logging.LogEntry{
		LogName: "projects/" + fakecompute.ProjectID + "/logs/" + args[2], Timestamp: time.Now().Add(-age).Format(time.RFC3339Nano),
		Resource: &logging.MonitoredResource{Type: logentry.ResourceType, Labels: map[string]string{logentry.ResourceLabelZone: fakecloud.Zone}},
		Labels:   labels, TextPayload: args[3],
	}
	if strings.HasPrefix(args[3], "{") {
		entry.TextPayload = ""
		entry.JsonPayload = []byte(args[3])
	}
	encoded, err := json.Marshal(logging.WriteLogEntriesRequest{Entries: []*logging.LogEntry{&entry}})
	ts.Check(err)
	var request loggingpb.WriteLogEntriesRequest
	ts.Check(protojson.Unmarshal(encoded, &request))
	ts.Check(ts.Value(cloudKey{}).(*fakecloud.Cloud).Logging.WriteEntries(&request).Err())
}
