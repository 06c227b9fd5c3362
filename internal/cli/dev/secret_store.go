package dev

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"berth/internal/cli/bundle"
	"berth/internal/platform/fsutil"
	"berth/internal/resource/secret"
)

// secretStore stands in for Secret Manager. Its zero value has no versions. It is not safe for concurrent use.
type secretStore struct {
	// dir is where the agent reads the versions. It is empty until publishVersions.
	dir string
	// numbers has the version number of each payload.
	numbers    map[secretPayload]string
	lastNumber int64
}

type secretPayload struct{ id, data string }

// addVersions adds a version for each of secrets that has none, and returns the names of their versions by ID.
func (s *secretStore) addVersions(secrets []bundle.Secret) (map[string]string, error) {
	if s.numbers == nil {
		s.numbers = map[secretPayload]string{}
		// A pod that an earlier session has left must not have the same number for another payload.
		s.lastNumber = time.Now().UnixMilli()
	}
	versionNames := map[string]string{}
	for _, added := range secrets {
		payload := secretPayload{added.ID, string(added.Payload)}
		if s.numbers[payload] == "" {
			s.lastNumber++
			s.numbers[payload] = strconv.FormatInt(s.lastNumber, 10)
		}
		versionNames[added.ID] = added.ID + ":" + s.numbers[payload]
	}
	return versionNames, s.publishVersions(s.dir)
}

// publishVersions writes all versions, now and later, to dir. It does nothing if dir is empty.
func (s *secretStore) publishVersions(dir string) error {
	s.dir = dir
	if dir == "" {
		return nil
	}
	err := os.MkdirAll(dir, 0o700)
	for payload, number := range s.numbers {
		path := filepath.Join(dir, secret.FormatVersionFileName(payload.id, number))
		err = errors.Join(err, fsutil.WriteFileDurable(path, []byte(payload.data), 0o600))
	}
	return err
}
