package supervisor

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/bootcipher"
	"berth/internal/platform/fsutil"
)

// runFile is a JSON file with a backup. A run that loses its spec or status is restarted by the next supervisor, so no single
// damaged file may cause that.
type runFile[T any] struct {
	path       string
	hasSecrets bool
}

func (r *run) getSpecFile() runFile[supervisorapi.RunSpec] {
	return runFile[supervisorapi.RunSpec]{path: filepath.Join(r.dir, specFileName), hasSecrets: r.spec.SecretsFile != ""}
}

func (s *runState) getStatusFile() runFile[supervisorapi.RunStatus] {
	return runFile[supervisorapi.RunStatus]{path: s.statusFile}
}

// loadValue decodes the file or, if that is missing or corrupt, its backup. The error is that of the file.
func (f runFile[T]) loadValue() (T, error) {
	decodeCopy := func(copyPath string) (value T, err error) {
		plaintext, err := readDecrypted(copyPath)
		if err == nil {
			err = json.Unmarshal(plaintext, &value)
		}
		return value, err
	}
	value, err := decodeCopy(f.path)
	if err != nil {
		if backup, backupErr := decodeCopy(f.path + fsutil.BackupSuffix); backupErr == nil {
			return backup, nil
		}
		return value, fmt.Errorf("read %s: %w", f.path, err)
	}
	return value, nil
}

// saveValue replaces the file and then its backup.
func (f runFile[T]) saveValue(value T) error {
	return f.writeCopies(value, func(string, []byte) bool { return true })
}

// repairCopies is saveValue for only those copies that differ from value.
func (f runFile[T]) repairCopies(value T) error {
	return f.writeCopies(value, func(copyPath string, expected []byte) bool {
		actual, err := readDecrypted(copyPath)
		return err != nil || !bytes.Equal(actual, expected)
	})
}

func (f runFile[T]) writeCopies(value T, isSelected func(copyPath string, plaintext []byte) bool) error {
	plaintext, err := json.Marshal(value)
	content := plaintext
	if err == nil && f.hasSecrets {
		content, err = bootcipher.Encrypt(plaintext)
	}
	if err != nil {
		return err
	}
	var errs []error
	for _, copyPath := range []string{f.path, f.path + fsutil.BackupSuffix} {
		if !isSelected(copyPath, plaintext) {
			continue
		}
		err := fsutil.ReplaceFile(copyPath, content)
		if errors.Is(err, fs.ErrNotExist) {
			err = errors.Join(os.MkdirAll(filepath.Dir(f.path), 0o700), fsutil.ReplaceFile(copyPath, content))
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

func readDecrypted(path string) ([]byte, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return bootcipher.Decrypt(content)
}

// repairFiles restores the run's spec and status from memory, unless the run is being removed.
func (s *server) repairFiles(target *run) error {
	if !target.removeMu.TryLock() {
		return nil
	}
	defer target.removeMu.Unlock()
	if s.findRun(target.spec.RunID) != target {
		return nil
	}
	target.state.mu.Lock()
	defer target.state.mu.Unlock()
	return errors.Join(
		target.getSpecFile().repairCopies(target.spec),
		target.state.getStatusFile().repairCopies(target.state.status),
	)
}
