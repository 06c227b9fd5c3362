package secret

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	// localProject and localVersion stand in for the project and the version, which a local file does not have.
	localProject = "local"
	localVersion = "local"

	maxLocalFileBytes = 16 << 20
)

// NewLocalResolver returns a Resolver that sends no request. It reads each secret from the file at path, whatever its
// project and version, on every Fetch. If path is empty, no secret exists.
func NewLocalResolver(path string) *Resolver {
	return &Resolver{
		opts: Options{GetProject: func(context.Context) (string, error) { return localProject, nil }},
		readVersion: func(_ context.Context, version versionName) (payload, error) {
			if path == "" {
				return payload{}, fmt.Errorf("%w: berth dev does not use Secret Manager; "+
					"put the line %s=VALUE in a file, and start berth dev with --secrets FILE", errNotFound, version.secret)
			}
			payloads, err := readLocalFile(path)
			if err != nil {
				return payload{}, err
			}
			data, ok := payloads[version.secret]
			if !ok {
				return payload{}, fmt.Errorf("%w in %s", errNotFound, path)
			}
			return payload{versionNumber: localVersion, data: data}, nil
		},
	}
}

// ValidateLocalFile returns the error that a local Resolver would return for every secret of the file at path.
func ValidateLocalFile(path string) error {
	_, err := readLocalFile(path)
	return err
}

// readLocalFile returns the payloads in the file at path by secret name.
func readLocalFile(path string) (map[string]string, error) {
	// A pipe could be read only once, and would block the next read.
	if info, err := os.Stat(path); err == nil && (!info.Mode().IsRegular() || info.Size() > maxLocalFileBytes) {
		return nil, fmt.Errorf("the secrets file %s is not a regular file of at most %d MiB", path, maxLocalFileBytes>>20)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the secrets file: %w", err)
	}
	payloads, err := parseLocalFile(string(data))
	if err != nil {
		return nil, fmt.Errorf("the secrets file %s: %w", path, err)
	}
	return payloads, nil
}

// parseLocalFile parses a JSON object or an env file. The names SECRET.KEY together make one payload that has fields.
func parseLocalFile(data string) (map[string]string, error) {
	text := decodeText(data)
	if !utf8.ValidString(text) || strings.ContainsAny(text, "\x00\ufffd") {
		return nil, errors.New("the text is not valid UTF-8; save the file as UTF-8")
	}
	entries, err := parseFields(text)
	if err != nil {
		return nil, err
	}
	if entries == nil && hasContentLine(text) {
		return nil, errors.New("expected SECRET=VALUE or SECRET.KEY=VALUE lines, or a JSON object")
	}
	payloads := map[string]string{}
	fieldsBySecret := map[string]map[string]string{}
	for name, value := range entries {
		secretName, key, hasKey := strings.Cut(name, ".")
		if !hasKey {
			payloads[name] = value
			continue
		}
		if fieldsBySecret[secretName] == nil {
			fieldsBySecret[secretName] = map[string]string{}
		}
		fieldsBySecret[secretName][key] = value
	}
	for _, name := range slices.Sorted(maps.Keys(fieldsBySecret)) {
		if _, hasPayload := payloads[name]; hasPayload {
			return nil, fmt.Errorf("the secret %q has both a value and keys; keep one form", name)
		}
		encoded, _ := json.Marshal(fieldsBySecret[name]) // cannot fail for strings
		payloads[name] = string(encoded)
	}
	return payloads, nil
}

func hasContentLine(text string) bool {
	for line := range strings.Lines(text) {
		if content := strings.TrimSpace(line); content != "" && content[0] != '#' {
			return true
		}
	}
	return false
}
