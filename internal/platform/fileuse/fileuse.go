// Package fileuse finds the files that running processes use. Its evidence comes from the kernel, so it holds when Berth's own
// records are lost.
package fileuse

import (
	"path/filepath"
	"slices"
	"strings"
)

// OpenPaths lists absolute paths.
type OpenPaths []string

// HasPathWithin reports whether one of the paths is dir or is below it.
func (p OpenPaths) HasPathWithin(dir string) bool {
	return slices.ContainsFunc(p, func(path string) bool { return path == dir || strings.HasPrefix(path, dir+string(filepath.Separator)) })
}
