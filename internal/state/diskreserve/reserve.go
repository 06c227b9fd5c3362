// Package diskreserve holds back a few bytes and inodes in the state directory, so that Berth can still restart a container,
// launch a run and write a record when something else has filled the disk.
//
// The reserve consists of units. Each is a directory with one preallocated file and many empty files. Units are released one at
// a time, immediately before they are needed, because whatever filled the disk may take the space too.
package diskreserve

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"berth/internal/platform/fsutil"
)

const (
	unitCount  = 16
	unitBytes  = 512 << 10
	unitInodes = 48

	// Refill leaves this much free, or a quarter of the bytes of a small filesystem. It therefore causes no shortage itself.
	minFreeBytes  = 64 << 20
	minFreeInodes = 3072

	dataFileName = "data"
	// partialName is the name of a unit while Refill creates it.
	partialName = "partial"
)

// Purpose is the number of units that a release may use. A crash loop thus cannot use the units that an update needs, and the
// retries of an update cannot use those that `berth stop` needs.
type Purpose int

// The purposes, from the lowest priority to the highest.
const (
	ForRestart Purpose = unitCount / 2
	ForLaunch  Purpose = unitCount * 3 / 4
	forRecord  Purpose = unitCount
)

// Reserve is the reserve of one state directory. Several processes may use it at once, but only one may call Refill.
type Reserve struct{ stateDir string }

// New returns the reserve of stateDir. It performs no I/O.
func New(stateDir string) Reserve { return Reserve{stateDir: stateDir} }

func (r Reserve) getPath(name string) string { return filepath.Join(r.stateDir, "reserve", name) }

// Refill creates the missing units for as long as the disk has ample space.
func (r Reserve) Refill() error {
	for index := unitCount - 1; index >= 0; index-- {
		unitDir := r.getPath(strconv.Itoa(index))
		if info, err := os.Lstat(filepath.Join(unitDir, dataFileName)); err == nil && info.Size() == unitBytes {
			continue
		}
		space, err := fsutil.GetDiskSpace(r.stateDir)
		if err != nil {
			return err
		}
		if space.ReadOnly || !hasFreeSpace(space, min(minFreeBytes, space.TotalBytes/4), minFreeInodes) {
			return nil
		}
		if err := r.createUnit(unitDir); err != nil {
			return fmt.Errorf("refill the disk reserve: %w", err)
		}
	}
	return nil
}

func hasFreeSpace(space fsutil.DiskSpace, byteCount, inodeCount int64) bool {
	return space.FreeBytes >= byteCount && (space.TotalInodes == 0 || space.FreeInodes >= inodeCount)
}

func (r Reserve) createUnit(unitDir string) error {
	partialDir := r.getPath(partialName)
	if err := errors.Join(fsutil.RemoveAll(unitDir), fsutil.RemoveAll(partialDir), os.MkdirAll(partialDir, 0o700)); err != nil {
		return err
	}
	for index := range unitInodes {
		if err := os.WriteFile(filepath.Join(partialDir, strconv.Itoa(index)), nil, 0o600); err != nil {
			return err
		}
	}
	if err := allocateFile(filepath.Join(partialDir, dataFileName), unitBytes); err != nil {
		return err
	}
	return os.Rename(partialDir, unitDir)
}

// findUnit returns the directory of the first unit that purpose may use.
func (r Reserve) findUnit(purpose Purpose) (unitDir string, found bool) {
	for index := range int(purpose) {
		unitDir = r.getPath(strconv.Itoa(index))
		if _, err := os.Lstat(filepath.Join(unitDir, dataFileName)); err == nil {
			return unitDir, true
		}
	}
	return "", false
}

// ReleaseIfFull releases one unit if the disk has less than half a unit free. Otherwise it costs one statfs call. It returns no
// error, because the write that follows reports the shortage.
func (r Reserve) ReleaseIfFull(purpose Purpose) {
	space, err := fsutil.GetDiskSpace(r.stateDir)
	if err != nil || space.ReadOnly || hasFreeSpace(space, unitBytes/2, unitInodes*3/4) {
		return
	}
	if unitDir, found := r.findUnit(purpose); found {
		_ = fsutil.RemoveAll(unitDir)
	}
}

// WriteFileDurable is fsutil.WriteFileDurable for a full disk. It writes data into the blocks of a unit and renames that file to
// path, so no other process can take the space in between. The file has mode 0600. Calls must not be concurrent.
func (r Reserve) WriteFileDurable(path string, data []byte) error {
	unitDir, found := r.findUnit(forRecord)
	if !found {
		return fmt.Errorf("the disk reserve is used up: %w", fs.ErrNotExist)
	}
	dataPath := filepath.Join(unitDir, dataFileName)
	file, err := os.OpenFile(dataPath, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err := errors.Join(err, file.Truncate(int64(len(data))), file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(dataPath, path); err != nil {
		return err
	}
	return errors.Join(fsutil.SyncDir(filepath.Dir(path)), fsutil.RemoveAll(unitDir))
}
