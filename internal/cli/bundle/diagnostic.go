package bundle

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"berth/internal/cli/output"
)

// origin is a position in one of the project's files. Line 0 refers to the whole file.
type origin struct {
	file string
	line int
	path string
}

// formatLocation returns the prefix of a diagnostic at position. It omits the name of the main file, which the caller prints.
func (b *Bundle) formatLocation(position origin) string {
	var prefix string
	if position.file != b.mainFile {
		prefix = position.file + ": "
	}
	if position.line > 0 {
		prefix += fmt.Sprintf("line %d: ", position.line)
	}
	return prefix
}

func (b *Bundle) appendDiagnostic(diagnostics []string, position origin, message string) []string {
	if position.path != "" {
		message = position.path + ": " + message
	}
	diagnostic := output.EscapeControlChars(b.formatLocation(position) + message)
	if slices.Contains(diagnostics, diagnostic) {
		return diagnostics
	}
	return append(diagnostics, diagnostic)
}

func (b *Bundle) addError(position origin, format string, args ...any) {
	b.failedOrigins[position] = true
	b.Errors = b.appendDiagnostic(b.Errors, position, fmt.Sprintf(format, args...))
}

func (b *Bundle) addWarning(position origin, format string, args ...any) {
	b.Warnings = b.appendDiagnostic(b.Warnings, position, fmt.Sprintf(format, args...))
}

// LocateDiagnostics converts diagnostics about Text to diagnostics about the project's files. It omits those that are a
// consequence of one of Errors.
func (b *Bundle) LocateDiagnostics(diagnostics []string) []string {
	linePattern := regexp.MustCompile(`^line (\d+): `)
	var located []string
	for _, diagnostic := range diagnostics {
		if match := linePattern.FindStringSubmatch(diagnostic); match != nil {
			if line, _ := strconv.Atoi(match[1]); line >= 1 && line <= len(b.lineOrigins) {
				position := b.lineOrigins[line-1]
				if b.failedOrigins[position] {
					continue
				}
				diagnostic = output.EscapeControlChars(b.formatLocation(position)) + diagnostic[len(match[0]):]
			}
		}
		if !slices.Contains(b.Errors, diagnostic) {
			located = append(located, diagnostic)
		}
	}
	return located
}

// fileSize is the size of one embedded file.
type fileSize struct {
	name      string
	byteCount int64
}

// GetSize returns the size of the value in bytes, including the files that are too large to have been read.
func (b *Bundle) GetSize() int64 { return max(b.sumFileSizes(), int64(len(b.Text))) }

func (b *Bundle) sumFileSizes() int64 {
	var total int64
	for _, file := range b.fileSizes {
		total += file.byteCount
	}
	return total
}

// NewSizeError returns the error for a value of byteCount bytes, which exceeds limit. It names the largest embedded files.
func (b *Bundle) NewSizeError(byteCount, limit int64) error {
	const maxListedFiles = 5
	message := fmt.Sprintf("the application's value has %s, and the limit is %s", formatKiB(byteCount), formatKiB(limit))
	sizes := slices.SortedStableFunc(slices.Values(b.fileSizes), func(x, y fileSize) int { return cmp.Compare(y.byteCount, x.byteCount) })
	if len(sizes) == 0 {
		return fmt.Errorf("%s; split it into several applications", message)
	}
	var lines []string
	for _, file := range sizes[:min(len(sizes), maxListedFiles)] {
		lines = append(lines, fmt.Sprintf("  %s (%s)", output.EscapeControlChars(file.name), formatKiB(file.byteCount)))
	}
	return fmt.Errorf("%s. Its largest embedded files are:\n%s\nPut large files in an image, or on the VM and mount them by an absolute path",
		message, strings.Join(lines, "\n"))
}

func formatKiB(byteCount int64) string { return fmt.Sprintf("%d KiB", (byteCount+1023)>>10) }
