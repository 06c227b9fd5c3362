//go:build linux

package faults

import (
	"context"
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"berth/internal/platform/syncutil"
	"berth/internal/pod"
	"berth/test/testutil/registry"
	"berth/test/testutil/vm"
)

const (
	journalName   = "journal"
	writeInterval = 100 * time.Millisecond
	// A writer crashes at most maxCrashStreak times without running for backoffResetTime, which keeps its restart backoff short.
	maxCrashStreak   = 3
	backoffResetTime = 15 * time.Second

	// writeScript appends the record in the query to the journal of each directory after it, and prints the directories in which
	// that succeeded. The leading newline separates the record from a torn one.
	writeScript = `#!/bin/sh
printf 'Content-Type: text/plain\r\n\r\n'
IFS=,; set -- $QUERY_STRING; record=$1; shift
for dir; do printf '\n%s\n' "$record" >>"/$dir/` + journalName + `" && echo "$dir"; done
`
	readScript = `#!/bin/sh
printf 'Content-Type: text/plain\r\n\r\n'
cat "/$QUERY_STRING/` + journalName + `"; echo; echo end
`
)

// writer is a pod that appends checksummed records to a journal in each of its volumes, and acknowledges each write.
type writer struct {
	name pod.Name
	port int
	// dirs are below the container's root, and are named after their kind of volume.
	dirs []string
	// isPersistent is set if all of dirs outlive an update.
	isPersistent  bool
	buildManifest func(command string) string

	revision int
	intent   pod.Hash
	// pids are those of the last check. They are nil if a fault has ended the process since then.
	pids        []int
	crashStreak int
	crashedAt   time.Time
	stopWriting func()

	mu sync.Mutex
	// acknowledged has the sequence numbers of the acknowledged records of each directory.
	acknowledged map[string][]int
}

// startWriters deploys writers that cover every kind of volume, and keeps them writing.
func startWriters(v *vm.VM, disk *stateDisk) []*writer {
	files := map[string]string{"www/cgi-bin/write": writeScript, "www/cgi-bin/read": readScript, "konlet-layer/keep": ""}
	image, _ := v.PushAppImage("writer:1", registry.Busybox{Files: files})
	volumeImage, _ := v.PushAppImage("writer:2", registry.Busybox{
		Files: files, Config: v1.Config{Volumes: map[string]struct{}{"/image-volume": {}}},
	})
	const annotations = noDeletionGrace + ", berth/min-ready: 0s, berth/rollback-window: 0s"
	const header = "apiVersion: v1, kind: Pod, metadata: {annotations: {" + annotations + "}}"
	writers := []*writer{
		{name: "temporary", port: 8091, dirs: []string{"empty-disk", "empty-memory"}, buildManifest: func(command string) string {
			return fmt.Sprintf(`{%s, spec: {containers: [{name: writer, image: %q, command: %s, ports: [{containerPort: 8091, hostPort: 8091}],
  volumeMounts: [{name: disk, mountPath: /empty-disk}, {name: memory, mountPath: /empty-memory}]}],
  volumes: [{name: disk, emptyDir: {}}, {name: memory, emptyDir: {medium: Memory}}]}}`, header, image, command)
		}},
		{
			name: "persistent", port: 8092, dirs: []string{"host-path", "claim", "image-volume", "persistent-disk"}, isPersistent: true,
			buildManifest: func(command string) string {
				return fmt.Sprintf(`{%s, spec: {hostNetwork: true, containers: [{name: writer, image: %q, command: %s,
  volumeMounts: [{name: host, mountPath: /host-path}, {name: claim, mountPath: /claim}, {name: disk, mountPath: /persistent-disk}]}],
  volumes: [{name: host, hostPath: {path: %q}}, {name: claim, persistentVolumeClaim: {claimName: orders}},
    {name: disk, gcePersistentDisk: {pdName: data}}]}}`, header, volumeImage, command, filepath.Join(disk.dir, "host"))
			},
		},
		{name: pod.KonletPodName, port: 8093, dirs: []string{"konlet-layer", "named-volume"}, buildManifest: func(command string) string {
			return fmt.Sprintf(`{spec: {containers: [{name: writer, image: %q, command: %s,
  volumeMounts: [{name: named, mountPath: /named-volume}]}], volumes: [{name: named, hostPath: {path: named}}]}}`, image, command)
		}},
	}
	for _, w := range writers {
		w.acknowledged = map[string][]int{}
		w.setManifest(v)
	}
	for _, w := range writers {
		w.checkConvergence(v)
		w.startWriting(v.T)
	}
	return writers
}

func (w *writer) getProcessMarker() string {
	return fmt.Sprintf("trap exit TERM; httpd -p %d ", w.port)
}

func (w *writer) setManifest(v *vm.VM) {
	w.revision++
	w.pids = nil
	script := fmt.Sprintf("%s-f -h /www & wait # revision %d", w.getProcessMarker(), w.revision)
	w.intent = v.SetManifest(w.name, w.buildManifest(vm.ToJSON([]string{"sh", "-c", script})))
}

// crashContainer kills the main process, and reports whether it did.
func (w *writer) crashContainer() bool {
	if time.Since(w.crashedAt) > backoffResetTime {
		w.crashStreak = 0
	}
	// Only a converged revision is crashed, because the crash of a new one fails its update.
	if w.pids == nil || w.crashStreak == maxCrashStreak || syscall.Kill(w.pids[0], syscall.SIGKILL) != nil {
		return false
	}
	w.pids = nil
	w.crashStreak++
	w.crashedAt = time.Now()
	return true
}

func (w *writer) formatRecord(sequence int) string {
	return fmt.Sprintf("%d-%x", sequence, sha256.Sum256(fmt.Append(nil, w.name, sequence)))
}

func (w *writer) startWriting(t testing.TB) {
	ctx, cancel := context.WithCancel(t.Context())
	var loop sync.WaitGroup
	loop.Go(func() {
		for sequence := 0; ctx.Err() == nil; sequence++ {
			// A failed request acknowledges nothing.
			response, _ := vm.HTTPGet(fmt.Sprintf(":%d/cgi-bin/write?%s,%s", w.port, w.formatRecord(sequence), strings.Join(w.dirs, ",")))
			w.recordAcknowledgments(sequence, strings.Fields(response))
			syncutil.Sleep(ctx, writeInterval)
		}
	})
	w.stopWriting = func() {
		cancel()
		loop.Wait()
	}
}

func (w *writer) recordAcknowledgments(sequence int, dirs []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, dir := range dirs {
		w.acknowledged[dir] = append(w.acknowledged[dir], sequence)
	}
}

func (w *writer) listAcknowledged(dir string) []int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clip(w.acknowledged[dir])
}

// checkConvergence waits until the writer serves its latest manifest. It stops the test if a write is lost, or if the writer was
// restarted without a cause.
func (w *writer) checkConvergence(v *vm.VM) {
	v.T.Helper()
	v.WaitForStatus(w.name, func(status pod.Status) bool {
		return status.RevisionHash == w.intent && status.Ready && (status.Update == pod.UpdateCurrent || !w.isPersistent)
	})
	v.WaitForResponse(fmt.Sprintf(":%d/cgi-bin/read?%s", w.port, w.dirs[0]), "end")
	v.RequireNoError(w.verifyJournals())
	pids := v.WaitForProcesses(w.getProcessMarker(), 1)
	if w.pids != nil && !slices.Equal(pids, w.pids) {
		v.T.Fatalf("pod %s was restarted: got PIDs %v, expected %v", w.name, pids, w.pids)
	}
	w.pids = pids
}

// verifyJournals returns an error unless the container reads every acknowledged record, with its checksum.
func (w *writer) verifyJournals() error {
	for _, dir := range w.dirs {
		expected := w.listAcknowledged(dir)
		journal, err := vm.HTTPGet(":" + strconv.Itoa(w.port) + "/cgi-bin/read?" + dir)
		if err != nil {
			return err
		}
		records := map[string]bool{}
		for record := range strings.FieldsSeq(journal) {
			records[record] = true
		}
		if index := slices.IndexFunc(expected, func(sequence int) bool { return !records[w.formatRecord(sequence)] }); index >= 0 {
			return fmt.Errorf("pod %s lost record %d in /%s, which has %d of %d", w.name, expected[index], dir, len(records)-1, len(expected))
		}
	}
	return nil
}

func (w *writer) assertEveryVolumeWritten(t testing.TB) {
	for _, dir := range w.dirs {
		count := len(w.listAcknowledged(dir))
		t.Logf("%s: %d acknowledged writes", dir, count)
		if count == 0 {
			t.Errorf("pod %s acknowledged no write in /%s", w.name, dir)
		}
	}
}
