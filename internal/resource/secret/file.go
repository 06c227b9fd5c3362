package secret

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"berth/internal/platform/bootcipher"
	"berth/internal/platform/fsutil"
)

// ErrNotMemoryBacked indicates that a directory is not on tmpfs or ramfs.
var ErrNotMemoryBacked = errors.New("the directory is not on tmpfs, and secrets are never written to disk")

// Save writes s to path with mode 0600. The parent directory must exist and be memory-backed, except on Windows, where the
// content is encrypted until the next boot.
func (s *Set) Save(path string) error {
	var data bytes.Buffer
	if err := errors.Join(checkMemoryBacked(filepath.Dir(path)), gob.NewEncoder(&data).Encode(s.loadData())); err != nil {
		return fmt.Errorf("save secrets to %s: %w", path, err)
	}
	content, err := bootcipher.Encrypt(data.Bytes())
	if err != nil {
		return fmt.Errorf("encrypt secrets: %w", err)
	}
	return fsutil.WriteFileDurable(path, content, 0o600)
}

// LoadSet reads a Set that Save wrote. After a reboot, the error wraps fs.ErrNotExist.
func LoadSet(path string) (*Set, error) {
	data, err := os.ReadFile(path)
	if err == nil {
		err = checkMemoryBacked(filepath.Dir(path))
	}
	if err == nil {
		data, err = bootcipher.Decrypt(data)
	}
	if err != nil {
		return nil, fmt.Errorf("load secrets: %w", err)
	}
	var decoded setData
	if gob.NewDecoder(bytes.NewReader(data)).Decode(&decoded) != nil {
		return nil, fmt.Errorf("load secrets: %s is corrupt", path)
	}
	return decoded.toSet(), nil
}
