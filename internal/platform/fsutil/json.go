package fsutil

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
)

// ReadJSON decodes the JSON file at path. On error it returns the zero value.
func ReadJSON[T any](path string) (T, error) {
	var value, zero T
	text, err := os.ReadFile(path)
	if err != nil {
		return zero, err
	}
	if err := json.Unmarshal(text, &value); err != nil {
		return zero, fmt.Errorf("read %s: %w", path, err)
	}
	return value, nil
}

// ReplaceJSON writes the JSON encoding of value to path with ReplaceFile.
func ReplaceJSON[T any](path string, value T) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return ReplaceFile(path, text)
}

// BackupSuffix follows a file's name in the name of its second copy.
const BackupSuffix = ".bak"

// ReadJSONWithBackup decodes the file at path or, if that is missing or corrupt, its backup. The error is that of path.
func ReadJSONWithBackup[T any](path string) (T, error) {
	value, err := ReadJSON[T](path)
	if err == nil {
		return value, nil
	}
	if backup, backupErr := ReadJSON[T](path + BackupSuffix); backupErr == nil {
		return backup, nil
	}
	return value, err
}

// ReplaceJSONWithBackup is ReplaceJSON for path and then for its backup.
func ReplaceJSONWithBackup[T any](path string, value T) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return errors.Join(ReplaceFile(path, text), ReplaceFile(path+BackupSuffix, text))
}
