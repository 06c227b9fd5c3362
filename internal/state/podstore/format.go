package podstore

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
)

// FormatVersion is the version of the state format that this release writes.
const FormatVersion = 1

// ErrNewerFormat indicates that the state has a version above FormatVersion.
var ErrNewerFormat = errors.New("written by a newer Berth; install that version again")

const (
	recordSuffix  = ".json"
	corruptSuffix = ".damaged"
)

// envelope is the content of a record file and, without Record, of format.json.
type envelope struct {
	Format int               `json:"format"`
	Record *lifecycle.Record `json:"record,omitempty"`
}

func buildRecordPath(dir string, name pod.Name) string {
	return filepath.Join(dir, string(name)+recordSuffix)
}

func parseRecordPath(path string) (pod.Name, error) {
	return pod.ParseName(strings.TrimSuffix(filepath.Base(path), recordSuffix))
}

// checkFormat validates the format version in content, which was read from path. It ignores all other fields, because
// a newer format may change their types.
func checkFormat(path string, content []byte) error {
	var header struct {
		Format int `json:"format"`
	}
	if err := json.Unmarshal(content, &header); err != nil {
		return err
	}
	switch {
	case header.Format > FormatVersion:
		return fmt.Errorf("%s has state format %d, and this Berth reads format %d: %w", path, header.Format, FormatVersion, ErrNewerFormat)
	case header.Format < 1:
		return errors.New("format version is missing or invalid")
	}
	return nil
}

// decodeRecordFile decodes content, which was read from path, and checks that the record's name matches the file name.
func decodeRecordFile(path string, content []byte) (*lifecycle.Record, error) {
	var decoded envelope
	if err := json.Unmarshal(content, &decoded); err != nil || decoded.Format != FormatVersion {
		return nil, errors.Join(checkFormat(path, content), err)
	}
	expectedName, err := parseRecordPath(path)
	switch {
	case err != nil:
		return nil, err
	case decoded.Record == nil:
		return nil, errors.New("file has no record")
	case decoded.Record.Name != expectedName:
		return nil, fmt.Errorf("pod name mismatch: expected %q, got %q", expectedName, decoded.Record.Name)
	}
	return decoded.Record, nil
}
