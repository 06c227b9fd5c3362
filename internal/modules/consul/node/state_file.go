package node

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strconv"

	"berth/internal/platform/fsutil"
	"berth/internal/pod"
)

// keyState is the persistent state that distinguishes the deletion of a pod's intent key from data loss in Consul.
type keyState struct {
	// RealityCreateIndex is the create index of the reality key when it was last observed together with the intent key,
	// or 0. An imported key, or one restored from before the intent key's latest creation, has a different index.
	RealityCreateIndex uint64 `json:"reality,omitempty"`
	// RemovalConfirmed is true from the deletion of the intent key until the pod is removed.
	RemovalConfirmed bool `json:"removed,omitempty"`
	// RestartTokens are the most recent restart tokens, newest last. A token restored from a snapshot is found here and ignored.
	RestartTokens []uint64 `json:"tokens,omitempty"`
	// RetryTokens and RollbackTokens are the same for the token keys.
	RetryTokens    []string `json:"retryTokens,omitempty"`
	RollbackTokens []string `json:"rollbackTokens,omitempty"`
}

const maxRecordedTokens = 32

// appendNewToken returns the last maxRecordedTokens of recorded and token. It returns recorded if token is zero or is in it.
func appendNewToken[T comparable](recorded []T, token T) []T {
	if token == *new(T) || slices.Contains(recorded, token) {
		return recorded
	}
	evictedCount := max(len(recorded)+1-maxRecordedTokens, 0)
	return append(recorded[evictedCount:], token)
}

// getLatestTokens returns the newest token of each kind, by its metadata key for the pod name.
func (s keyState) getLatestTokens(name pod.Name) map[string]string {
	tokens := map[string]string{}
	if count := len(s.RestartTokens); count > 0 {
		tokens[pod.KeyRestartPrefix+string(name)] = strconv.FormatUint(s.RestartTokens[count-1], 10)
	}
	if count := len(s.RetryTokens); count > 0 {
		tokens[pod.KeyRetryPrefix+string(name)] = s.RetryTokens[count-1]
	}
	if count := len(s.RollbackTokens); count > 0 {
		tokens[pod.KeyRollbackPrefix+string(name)] = s.RollbackTokens[count-1]
	}
	return tokens
}

// stateFile holds the keyState of every pod, and persists it as JSON at path.
type stateFile struct {
	path      string
	pods      map[pod.Name]keyState
	lastSaved []byte
}

// loadStateFile reads the file at path. With an error, it also returns an empty, usable stateFile.
func loadStateFile(path string) (*stateFile, error) {
	f := &stateFile{path: path, pods: map[pod.Name]keyState{}}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return f, nil
	}
	if err != nil {
		return f, err
	}
	var pods map[pod.Name]keyState
	if err := json.Unmarshal(data, &pods); err != nil || pods == nil {
		return f, err
	}
	f.pods = pods
	f.lastSaved = data
	return f, nil
}

// save writes and syncs the file if its content has changed.
func (f *stateFile) save() error {
	data, err := json.Marshal(f.pods)
	if err != nil || bytes.Equal(data, f.lastSaved) {
		return err
	}
	if err := fsutil.WriteFileDurable(f.path, data, 0o600); err != nil {
		return err
	}
	f.lastSaved = data
	return nil
}
