package clock

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"berth/internal/platform/fsutil"
	"berth/internal/platform/hostinfo"
)

// anchorDigitCount is the length of a stored anchor, by which a truncated one is recognized.
const anchorDigitCount = 19

var errCorruptAnchor = errors.New("the clock anchor is corrupt")

// shareAnchor returns the anchor that runDir holds for the current boot. If there is none, it stores proposed. On error it
// returns proposed.
func shareAnchor(runDir string, proposed time.Time) (time.Time, error) {
	bootID, err := hostinfo.ReadBootID()
	if err != nil {
		return proposed, fmt.Errorf("read the boot ID: %w", err)
	}
	// The name has the boot ID because the monotonic clock restarts at each boot, and runDir may outlive one.
	path := filepath.Join(runDir, "clock."+bootID)
	anchor, err := readAnchor(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err = createAnchor(path, proposed); err == nil || errors.Is(err, fs.ErrExist) {
			anchor, err = readAnchor(path)
		}
	}
	if errors.Is(err, errCorruptAnchor) {
		// Unless the wall clock was stepped, proposed equals the anchor that running processes have read.
		return proposed, fsutil.ReplaceFile(path, []byte(formatAnchor(proposed)))
	}
	if err != nil {
		return proposed, fmt.Errorf("share the clock anchor %s: %w", path, err)
	}
	return anchor, nil
}

func readAnchor(path string) (time.Time, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return time.Time{}, err
	}
	nanoseconds, err := strconv.ParseInt(string(text), 10, 64)
	if err != nil || len(text) < anchorDigitCount {
		return time.Time{}, errCorruptAnchor
	}
	return time.Unix(0, nanoseconds), nil
}

func formatAnchor(anchor time.Time) string {
	return fmt.Sprintf("%0*d", anchorDigitCount, anchor.UnixNano())
}

// createAnchor creates path atomically with its content. It returns fs.ErrExist if another process was first.
func createAnchor(path string, anchor time.Time) error {
	file, err := os.CreateTemp(filepath.Dir(path), ".clock")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.WriteString(formatAnchor(anchor))
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return os.Link(file.Name(), path)
}
