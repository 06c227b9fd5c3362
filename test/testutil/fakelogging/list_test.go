package fakelogging

import (
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/logging/apiv2/loggingpb"
	"google.golang.org/grpc/codes"

	"berth/test/testutil"
)

func TestParseFilter_QueryLanguage(t *testing.T) {
	entry := map[string]any{
		"logName": "projects/p/logs/a%2Fb", "timestamp": "2027-01-01T09:00:00Z", "severity": "ERROR", "textPayload": `say "Hi"`,
		"labels": map[string]any{"x.y/z": "web"}, "jsonPayload": map[string]any{"n": 10.0},
	}
	for filter, expected := range map[string]bool{
		``: true, `log_id("a/b")`: true, `labels."x.y/z"="WEB"`: true, `labels."x.y/z"=("db" OR "web")`: true, `labels.other="web"`: false,
		`textPayload:"\"hi\"" severity>=WARNING`: true, `hi`: true, `-hi`: false, `NOT labels.other:*`: true, `jsonPayload.n>9`: true,
		`timestamp>="2027-01-01T10:00:00+01:00"`: true, `timestamp>"2027-01-01T09:00:00Z"`: false, `textPayload=~"^say" -- comment`: true,
		`hi OR nothing AND absent`: false, `severity!=ERROR`: false,
	} {
		testutil.AssertEqual(t, filter, testutil.MustGet(parseFilter(filter))(entry), expected)
	}
	for _, filter := range []string{`AND a`, `(a`, `a)`, `labels.pod="web`, `labels.pod=`, `unknown="x"`, `timestamp>="today"`, `a OR`} {
		if _, err := parseFilter(filter); err == nil {
			t.Errorf("expected an error for the filter %q", filter)
		}
	}
}

func TestQueryEntries_Limits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := New()
		server.SetReadOptions(ReadOptions{StartsWithEmptyPage: true})
		assertCode := func(request *loggingpb.ListLogEntriesRequest, expected codes.Code) string {
			t.Helper()
			request.ResourceNames = []string{"projects/p"}
			response, result := server.QueryEntries(request)
			testutil.AssertEqual(t, request.String(), result.Code(), expected)
			return response.GetNextPageToken()
		}
		token := assertCode(&loggingpb.ListLogEntriesRequest{}, codes.OK)
		assertCode(&loggingpb.ListLogEntriesRequest{PageToken: token, Filter: "changed"}, codes.InvalidArgument)
		assertCode(&loggingpb.ListLogEntriesRequest{PageSize: maxPageSize + 1}, codes.InvalidArgument)
		assertCode(&loggingpb.ListLogEntriesRequest{OrderBy: "severity"}, codes.InvalidArgument)
		time.Sleep(time.Minute)
		for range maxReadsPerMinute {
			assertCode(&loggingpb.ListLogEntriesRequest{PageToken: token}, codes.OK)
		}
		assertCode(&loggingpb.ListLogEntriesRequest{}, codes.ResourceExhausted)
	})
}
