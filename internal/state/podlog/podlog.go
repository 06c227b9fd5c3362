// Package podlog stores pod output on disk, with a size limit for each container of each run.
//
// A log is a sequence of segment files, ROOT/POD/RUN.CONTAINER.POSITION.log, where POSITION is the offset of the file's
// first byte in the whole log. Segments are append-only and rotation deletes the oldest, so one process can write while
// others read without a lock. Arbitrary bytes are preserved. Output that is lost, because the disk is full or a segment
// was deleted before it was read, is reported by a line in the Notice stream.
package podlog

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"berth/internal/platform/fsutil"
	"berth/internal/pod"
)

// ID identifies the log of one container in one run, across the container's restarts.
type ID struct {
	Run       pod.RunID `json:"run"`
	Container string    `json:"container"`
}

// segment is one file of a log.
type segment struct {
	ID
	base int64 // the position of the file's first byte in the log
}

func getPodDir(root string, name pod.Name) string { return filepath.Join(root, string(name)) }

func (s segment) formatName() string {
	return fmt.Sprintf("%d.%s.%d.log", s.Run.RunNumber, s.Container, s.base)
}

func (s segment) formatPath(root string) string {
	return filepath.Join(getPodDir(root, s.Run.Pod), s.formatName())
}

// openForReading uses os.OpenInRoot, because on Windows only that lets the writer delete a file that a reader has open.
func (s segment) openForReading(root string) (*os.File, error) {
	return os.OpenInRoot(getPodDir(root, s.Run.Pod), s.formatName())
}

func parseSegment(name pod.Name, file string) (segment, bool) {
	runNumber, rest, _ := strings.Cut(strings.TrimSuffix(file, ".log"), ".")
	base := filepath.Ext(rest)
	s := segment{Run: pod.RunID{Pod: name}, Container: strings.TrimSuffix(rest, base)}
	// After a parse error, formatName does not reproduce file.
	s.Run.RunNumber, _ = strconv.Atoi(runNumber)
	s.base, _ = strconv.ParseInt(strings.TrimPrefix(base, "."), 10, 64)
	return s, s.formatName() == file
}

// listPodSegments returns the segments of the pod name, sorted by run, container and position.
func listPodSegments(root string, name pod.Name) ([]segment, error) {
	files, err := fsutil.ListNames(getPodDir(root, name))
	var all []segment
	for _, file := range files {
		if s, ok := parseSegment(name, file); ok {
			all = append(all, s)
		}
	}
	slices.SortFunc(all, func(a, b segment) int {
		return cmp.Or(cmp.Compare(a.Run.RunNumber, b.Run.RunNumber), cmp.Compare(a.Container, b.Container), cmp.Compare(a.base, b.base))
	})
	return all, err
}

func (id ID) listSegments(root string) ([]segment, error) {
	all, err := listPodSegments(root, id.Run.Pod)
	return slices.DeleteFunc(all, func(s segment) bool { return s.ID != id }), err
}

// ListPods lists the pods that have logs.
func ListPods(root string) ([]pod.Name, error) {
	entries, err := os.ReadDir(root)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var names []pod.Name
	for _, entry := range entries {
		if name, err := pod.ParseName(entry.Name()); err == nil && entry.IsDir() {
			names = append(names, name)
		}
	}
	return names, err
}

// ListLogs returns a pod's logs, oldest run first and by container name within a run.
func ListLogs(root string, name pod.Name) ([]ID, error) {
	all, err := listPodSegments(root, name)
	ids := make([]ID, len(all))
	for i, s := range all {
		ids[i] = s.ID
	}
	return slices.Compact(ids), err
}

// RetainRuns deletes the logs of the pod name, except those whose run number is in retainedRuns.
func RetainRuns(root string, name pod.Name, retainedRuns []int) error {
	return RemoveRuns(root, name, func(runNumber int) bool { return !slices.Contains(retainedRuns, runNumber) })
}

// RemoveRuns deletes the logs of the pod name for whose run number isObsolete returns true.
func RemoveRuns(root string, name pod.Name, isObsolete func(runNumber int) bool) error {
	all, err := listPodSegments(root, name)
	for _, s := range all {
		if isObsolete(s.Run.RunNumber) {
			err = errors.Join(err, fsutil.RemoveAll(s.formatPath(root)))
		}
	}
	return err
}

// MeasureRuns returns the total size of the logs of each run of the pod name, by run number. It skips files that it cannot stat.
func MeasureRuns(root string, name pod.Name) map[int]int64 {
	all, _ := listPodSegments(root, name)
	runBytes := map[int]int64{}
	for _, s := range all {
		if info, err := os.Stat(s.formatPath(root)); err == nil {
			runBytes[s.Run.RunNumber] += info.Size()
		}
	}
	return runBytes
}

// RemovePodLogs deletes all of a pod's logs.
func RemovePodLogs(root string, name pod.Name) error { return fsutil.RemoveAll(getPodDir(root, name)) }
