package remotelog

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"testing"
	"time"
	"unicode/utf8"

	"google.golang.org/api/logging/v2"

	"berth/internal/api/logentry"
	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/fakelogging"
)

func TestRead_SelectsEntries(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.writeEntry("old", withAge(time.Hour))
		f.writeEntry("proxy", withLabel(logentry.LabelContainer, "proxy"), withLabel(logentry.LabelRun, "2"))
		f.writeEntry("upper case", withLabel(logentry.LabelPod, "Web"))
		f.writeEntry("member", withLabel(logentry.LabelPod, "shop-db"), withLabel(logentry.LabelApplication, "shop"))
		f.writeEntry("other VM", withLabel(logentry.LabelInstance, "vm-2"), withLabel(logentry.LabelPod, "job"))
		f.writeEntry("other zone", withZone("us-east1-b"), withLabel(logentry.LabelPod, "job"))
		f.writeEntry("", withPayload(logentry.OutputLog, `{"n": 1}`), withLabel(logentry.LabelPod, "json"))
		f.writeEntry("", withPayload(logentry.KonletLog, `{"message": "konlet\n"}`), withLabel(logentry.LabelPod, "json"))
		f.writeEvent(pod.EventReady, "", 0)
		f.writeEvent(pod.EventFailed, "", 0)
		largeFleet := []Instance{{Name: "vm-2"}}
		for i := range 2000 {
			largeFleet = append(largeFleet, Instance{Name: fmt.Sprint("instance-", i), Zone: testZone})
		}
		for _, test := range []struct {
			query    Query
			expected []string
		}{
			{Query{Pod: "web"}, []string{"old", "proxy"}},
			{Query{Pod: "web", Since: time.Now().Add(-time.Minute)}, []string{"proxy"}},
			{Query{Pod: "web", Container: "app"}, []string{"old"}},
			{Query{Pod: "web", RunNumber: 2}, []string{"proxy"}},
			{Query{Pod: "web", Tail: new(1)}, []string{"proxy"}},
			{Query{Pod: "web", Tail: new(0)}, nil},
			{Query{Pod: "shop", Application: "shop"}, []string{"member"}},
			{Query{Pod: "job", Instances: []Instance{{Name: "vm-1"}}}, []string{"other zone"}},
			{Query{Pod: "job", Instances: []Instance{{Name: "vm-1", Zone: testZone}}}, nil},
			{Query{Pod: "job", Region: "europe-west1"}, []string{"other VM"}},
			{Query{Instances: largeFleet}, []string{"other VM"}},
			{Query{Pod: "json"}, []string{`{"n":1}`, "konlet"}},
		} {
			testutil.AssertDeepEqual(t, f.readTexts(test.query), test.expected)
		}
		events := f.readTexts(Query{ReadsEvents: true, EventKinds: pod.ListWarningKinds()})
		testutil.AssertEqual(t, "warning events", len(events), 1)
		testutil.AssertContains(t, events[0], `"kind":"Failed"`)
	})
}

func TestRead_FollowsPagesWithinQuota(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.server.SetReadOptions(fakelogging.ReadOptions{MaxPageSize: 2, StartsWithEmptyPage: true})
		var expected []string
		for i := range 200 {
			expected = append(expected, strconv.Itoa(i))
			f.writeEntry(expected[i])
		}
		testutil.AssertDeepEqual(t, f.readTexts(Query{}), expected)
		testutil.AssertDeepEqual(t, f.readTexts(Query{Tail: new(5)}), expected[195:])
		f.assertWithinQuota()
	})
}

// The service must find the entry whose label is exactly the text, and no other.
func FuzzBuildFilter_KeepsTextLiteral(f *testing.F) {
	for _, seed := range []string{`" OR labels.pod="web`, `\`, `\" OR "app`, "a\nb", `x") OR ("app`, "-- comment", "*", `\n`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if text == "" || len(text) > 1000 || !utf8.ValidString(text) {
			return
		}
		runWithFixture(t, func(f *fixture) {
			f.writeEntry("match", withLabel(logentry.LabelContainer, text))
			f.writeEntry("other", withLabel(logentry.LabelContainer, text+"x"))
			f.writeEntry("default", withLabel(logentry.LabelContainer, map[bool]string{true: "app"}[len(text) != len("app")]))
			page := testutil.MustGet(f.ListEntries(f.t.Context(), logging.ListLogEntriesRequest{Filter: Query{Container: text}.buildFilter()}))
			if len(page.Entries) != 1 || page.Entries[0].TextPayload != "match" {
				t.Errorf("container %q: expected only its own entry, got %d entries", text, len(page.Entries))
			}
		})
	})
}

func TestFollow_ReportsEachEntryOnce(t *testing.T) {
	for _, test := range []struct {
		tail     *int
		expected []string
	}{
		{nil, []string{"a", "b", "c"}},
		{new(math.MaxInt), []string{"a", "b", "c"}},
		{new(1), []string{"c"}},
		{new(0), nil},
	} {
		runWithFixture(t, func(f *fixture) {
			for _, text := range []string{"a", "b", "c"} {
				f.writeEntry(text)
			}
			ctx, cancel := context.WithCancel(f.t.Context())
			var texts []string
			result := make(chan error)
			go func() {
				result <- f.Follow(ctx, Query{Tail: test.tail}, func(entries []Entry) error {
					texts = append(texts, listTexts(entries)...)
					return nil
				}, func() { testutil.AssertDeepEqual(t, texts, test.expected) })
			}()
			time.Sleep(time.Minute)
			f.server.SetReadOptions(fakelogging.ReadOptions{IngestionDelay: 2 * time.Second, VisibilityDelay: 5 * time.Second, MaxPageSize: 20})
			expected := slices.Clone(test.expected)
			for i := range 200 {
				// Every other entry comes from a VM whose export is far behind.
				expected = append(expected, strconv.Itoa(i))
				f.writeEntry(strconv.Itoa(i), withAge(time.Duration(i%2)*50*time.Second))
				time.Sleep(700 * time.Millisecond)
			}
			time.Sleep(time.Minute)
			cancel()
			testutil.AssertEqual(t, "the error is context.Canceled", errors.Is(<-result, context.Canceled), true)
			testutil.AssertDeepEqual(t, slices.Sorted(slices.Values(texts)), slices.Sorted(slices.Values(expected)))
			f.assertWithinQuota()
		})
	}
}
