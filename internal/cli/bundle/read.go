package bundle

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"berth/internal/intent/manifest/yamlnode"
)

// maxFileBytes is the size above which a file is not read, because no value can hold it.
const maxFileBytes = yamlnode.MaxInputBytes

// resolvePath returns the absolute form of path, which may be relative to dir or begin with "~/".
func resolvePath(dir, path string) string {
	if remainder, ok := strings.CutPrefix(filepath.ToSlash(path)+"/", "~/"); ok {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, remainder)
		}
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	if absolute, err := filepath.Abs(path); err == nil {
		return absolute
	}
	return path
}

// getProjectPath returns the absolute path as a clean, slash-separated path that is relative to the project directory.
func (l *loader) getProjectPath(path string) string {
	if relative, err := filepath.Rel(l.projectDir, path); err == nil {
		path = relative
	}
	return filepath.ToSlash(path)
}

// getDisplayName returns the absolute path in the form that the user gave for the main file.
func (l *loader) getDisplayName(path string) string {
	if relative, err := filepath.Rel(l.projectDir, path); err == nil {
		return filepath.Join(filepath.Dir(l.mainFile), relative)
	}
	return path
}

// readFile returns the bytes of the regular file at the absolute path, and makes it an input.
func (l *loader) readFile(path string) (string, error) {
	l.InputPaths = append(l.InputPaths, path)
	if path == os.DevNull {
		return "", nil
	}
	// Opening a pipe would block.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return "", fmt.Errorf("%s is not a regular file", l.getDisplayName(path))
	}
	file, err := os.Open(path)
	if err != nil {
		return "", l.describePathError(path, err)
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if len(data) > maxFileBytes {
		return "", fmt.Errorf("%s is larger than the limit of %s", l.getDisplayName(path), formatKiB(maxFileBytes))
	}
	return string(data), l.describePathError(path, err)
}

// describePathError replaces the operation and the absolute path in err, which may be nil, by the display name of path.
func (l *loader) describePathError(path string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("read %s: %w", l.getDisplayName(path), pathErr.Err)
	}
	return err
}

// readText is readFile for a file that must be text. The result is UTF-8 with LF line endings.
func (l *loader) readText(path string) (string, error) {
	data, err := l.readFile(path)
	if err != nil {
		return "", err
	}
	text, err := yamlnode.DecodeText(data)
	if err != nil {
		return "", fmt.Errorf("%s: %w", l.getDisplayName(path), err)
	}
	return strings.ReplaceAll(text, "\r\n", "\n"), nil
}

// normalizeText returns data as UTF-8 without a byte order mark, and with LF line endings if all of them are CRLF. It returns
// data itself if that is not text.
func normalizeText(data string) string {
	text, err := yamlnode.DecodeText(data)
	if err != nil {
		return data
	}
	if strings.Count(text, "\r\n") == strings.Count(text, "\n") {
		return strings.ReplaceAll(text, "\r\n", "\n")
	}
	return text
}
