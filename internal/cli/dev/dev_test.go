package dev

import (
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"berth/internal/metadata"
	"berth/internal/metadata/emulator"
	"berth/internal/pod"
	"berth/internal/state/podlog"
	"berth/test/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m) }

func newPodManifest(name, image string) string {
	return fmt.Sprintf("apiVersion: v1\nkind: Pod\nmetadata: {name: %s}\nspec:\n  containers: [{name: c, image: %s}]\n", name, image)
}

func TestComputeKeyAndValue_Key(t *testing.T) {
	for _, test := range []struct{ path, content, previousKey, expected string }{
		{"x.yaml", newPodManifest("web", "a"), "", "berth-pod-web"},
		{"x.yaml", newPodManifest("db", "a"), "berth-pod-web", "berth-pod-db"},
		{"x.yaml", "spec: {containers: [{image: a}]}", "", pod.KeyContainerDeclaration},
		{"berth-pod-mine.yaml", newPodManifest("web", "a"), "", "berth-pod-mine"},
		{"x.yaml", "{{", "", "berth-pod-x"},
		{"x.yaml", "{{", "berth-pod-web", "berth-pod-web"},
	} {
		file := &syncedFile{path: test.path, key: test.previousKey}
		if got, _, err := file.computeKeyAndValue(test.content); got != test.expected || err != nil {
			t.Errorf("%+v: got %s, %v", test, got, err)
		}
	}
}

func TestFileSyncer_EditorOperations(t *testing.T) {
	server, err := emulator.Start("127.0.0.1:0")
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { _ = server.Close() })
	dir := filepath.Join(t.TempDir(), "pods")
	path := filepath.Join(dir, "web.yaml")
	writeFile := func(path, text string) {
		testutil.RequireNoError(t, os.MkdirAll(dir, 0o700))
		testutil.RequireNoError(t, os.WriteFile(path, []byte(text), 0o600))
	}
	writeFile(path, newPodManifest("web", "v1"))
	console := &console{stderr: io.Discard}
	syncer, err := newFileSyncer([]string{path, path}, &projectLoader{}, server, console)
	testutil.RequireNoError(t, err)
	t.Cleanup(syncer.Close)

	snapshots := make(chan map[string]string, 100)
	var watchers sync.WaitGroup
	t.Cleanup(watchers.Wait)
	watchers.Go(func() { _ = syncer.watchFiles(t.Context()) })
	watchers.Go(func() {
		onSnapshot := func(snapshot map[string]string) { snapshots <- snapshot }
		_ = metadata.NewWithHosts(server.Addr()).Watch(t.Context(), metadata.ScopeInstance, onSnapshot, func(error) {})
	})
	assertNextSnapshot := func(expected map[string]string) {
		t.Helper()
		select {
		case got := <-snapshots:
			if !maps.Equal(got, expected) {
				t.Fatalf("expected %q, got %q", expected, got)
			}
		case <-time.After(time.Minute):
			t.Fatalf("timed out waiting for snapshot %q", expected)
		}
	}
	newSnapshot := func(content string) map[string]string { return map[string]string{"berth-pod-web": content} }

	assertNextSnapshot(newSnapshot(newPodManifest("web", "v1")))
	writeFile(path+".tmp", newPodManifest("web", "v2"))
	testutil.RequireNoError(t, os.Rename(path+".tmp", path))
	assertNextSnapshot(newSnapshot(newPodManifest("web", "v2")))
	writeFile(path, "{{")
	assertNextSnapshot(newSnapshot("{{"))
	testutil.RequireNoError(t, os.RemoveAll(dir))
	assertNextSnapshot(nil)
	writeFile(path, newPodManifest("web", "v3"))
	assertNextSnapshot(newSnapshot(newPodManifest("web", "v3")))

	duplicatePath := filepath.Join(dir, "duplicate.yaml")
	writeFile(duplicatePath, newPodManifest("web", "v3"))
	_, err = newFileSyncer([]string{path, duplicatePath}, &projectLoader{}, server, console)
	if err == nil || !strings.Contains(err.Error(), "have the same key") {
		t.Errorf("expected a duplicate key error, got %v", err)
	}
}

func TestFileSyncer_IncompleteSaveRetainsKey(t *testing.T) {
	for _, beginSave := range []func(string) error{os.Remove, func(path string) error { return os.Truncate(path, 0) }} {
		server, err := emulator.Start("127.0.0.1:0")
		testutil.RequireNoError(t, err)
		path := filepath.Join(t.TempDir(), "web.yaml")
		testutil.RequireNoError(t, os.WriteFile(path, []byte(newPodManifest("web", "v1")), 0o600))
		syncer, err := newFileSyncer([]string{path}, &projectLoader{}, server, &console{stderr: io.Discard})
		testutil.RequireNoError(t, err)
		testutil.RequireNoError(t, beginSave(path))
		complete := syncer.syncFiles(false)
		if file := syncer.files[0]; complete || file.key != "berth-pod-web" || file.content != newPodManifest("web", "v1") {
			t.Errorf("expected an incomplete sync and an unchanged file, got complete=%v and %+v", complete, file)
		}
		syncer.Close()
		testutil.RequireNoError(t, server.Close())
	}
}

func TestLogTailer_EscapesOutput(t *testing.T) {
	var stdout strings.Builder
	logsDir := filepath.Join(t.TempDir(), "logs")
	tailer, err := startLogTailer(logsDir, &console{stdout: &stdout})
	testutil.RequireNoError(t, err)
	writer := podlog.NewWriter(logsDir, pod.RunID{Pod: "web", RunNumber: 1}, "c", 1<<20)
	writer.Write(podlog.Stdout, []byte("hello\r\n\x1b[2J\n"))
	writer.Close()
	tailer.Close()
	if expected := "web/c | hello\nweb/c | \\x1b[2J\n"; stdout.String() != expected {
		t.Errorf("expected %q, got %q", expected, &stdout)
	}
}

func TestConsole_PrintsOnlyStatusChanges(t *testing.T) {
	var stderr, got strings.Builder
	console := &console{stderr: &stderr}
	running := pod.Report{Pods: []pod.Status{{Name: "web", Phase: pod.PhaseRunning, Ready: true, Warnings: []string{"example"}}}}
	for _, report := range []pod.Report{running, running, {}} {
		console.printStatusChanges(report)
	}
	for line := range strings.Lines(stderr.String()) {
		got.WriteString(line[len(time.TimeOnly)+1:])
	}
	if expected := "pod web: Running, ready\npod web: warning: example\npod web: removed\n"; got.String() != expected {
		t.Errorf("expected %q, got %q", expected, &got)
	}
}

func TestFileSyncer_ReportsOnlyResavedFiles(t *testing.T) {
	server, err := emulator.Start("127.0.0.1:0")
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { _ = server.Close() })
	paths := []string{filepath.Join(t.TempDir(), "web.yaml"), filepath.Join(t.TempDir(), "db.yaml")}
	savedAt := time.Now()
	saveFile := func(path, content string) {
		savedAt = savedAt.Add(time.Second)
		testutil.RequireNoError(t, os.WriteFile(path, []byte(content), 0o600), os.Chtimes(path, savedAt, savedAt))
	}
	saveFile(paths[0], newPodManifest("web", "v1"))
	saveFile(paths[1], newPodManifest("db", "v1"))
	syncer, err := newFileSyncer(paths, &projectLoader{}, server, &console{stderr: io.Discard})
	testutil.RequireNoError(t, err)
	t.Cleanup(syncer.Close)

	for _, test := range []struct {
		content  string
		expected []pod.Name
	}{
		{newPodManifest("web", "v1"), []pod.Name{"web"}},
		{"# comment\n" + newPodManifest("web", "v1"), []pod.Name{"web"}},
		{newPodManifest("web", "v2"), nil},
		{newPodManifest(`web, annotations: {berth/rollback: "true"}`, "v2"), nil},
	} {
		var resaved []pod.Name
		syncer.onResave = func(name pod.Name) { resaved = append(resaved, name) }
		saveFile(paths[0], test.content)
		syncer.syncFiles(false)
		syncer.syncFiles(false) // A second event for the same save has no effect.
		testutil.AssertDeepEqual(t, resaved, test.expected)
	}
}

func TestFormatStatusLines_CrashLoopStrategyAndDigest(t *testing.T) {
	nextRestart := time.Date(2027, 1, 2, 3, 4, 5, 0, time.Local)
	lines := formatStatusLines(pod.Status{
		Phase:    pod.PhaseRunning,
		Strategy: &pod.UpdateStrategy{Rollback: true, OverlapBlocker: "hostNetwork is set"},
		Containers: []pod.ContainerStatus{
			{Name: "app", Image: "app:1", Digest: "sha256:0123456789abcdef", CrashLoop: true, NextRestartAt: &nextRestart},
		},
	})
	testutil.AssertDeepEqual(t, lines, []string{
		"Running", "Overlap:  no, because hostNetwork is set", "Rollback: yes", "app uses app:1 sha256:0123456789ab",
		"app is in a crash loop; next restart at 03:04:05",
	})
}

func TestComputeKeyAndValue_Encodings(t *testing.T) {
	text := newPodManifest("web", "a") + "# Grüße\n"
	file := &syncedFile{displayName: "x.yaml", path: "x.yaml"}
	utf16Text := testutil.MustGet(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text))
	key, value, err := file.computeKeyAndValue(utf16Text)
	testutil.RequireNoError(t, err)
	testutil.AssertDeepEqual(t, []string{key, value}, []string{"berth-pod-web", text})

	_, _, err = file.computeKeyAndValue(strings.Replace(text, "üß", "\xfc\xdf", 1))
	testutil.AssertContains(t, fmt.Sprint(err), "x.yaml is not valid", "line 6", "save the file as UTF-8")
}
