package accounting

import (
	"errors"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// ReadKernelFile returns the content of a file in /proc or in a cgroup. It needs half the system calls of os.ReadFile, which
// matters because one sample reads several files per container.
func ReadKernelFile(path string) (string, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", &fs.PathError{Op: "open", Path: path, Err: err}
	}
	defer unix.Close(fd)
	content := make([]byte, 0, 4096)
	for {
		content = slices.Grow(content, 512)
		byteCount, err := unix.Read(fd, content[len(content):cap(content)])
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return "", &fs.PathError{Op: "read", Path: path, Err: err}
		case byteCount == 0:
			return string(content), nil
		default:
			content = content[:len(content)+byteCount]
		}
	}
}

// ParseCount returns the non-negative integer in text, or 0 if text is anything else.
func ParseCount(text string) int64 {
	count, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
	if err != nil {
		return 0
	}
	return max(count, 0)
}

// FindCount returns the value of key in text, which consists of "KEY VALUE" lines, or 0 if key is missing.
func FindCount(text, key string) int64 {
	for line := range strings.Lines(text) {
		if lineKey, value, _ := strings.Cut(line, " "); lineKey == key {
			return ParseCount(value)
		}
	}
	return 0
}

// ReadProcessDisk returns the disk I/O of the process pid and of the children that it has reaped. It is zero after the exit.
func ReadProcessDisk(pid int64) Transfer {
	text, _ := ReadKernelFile("/proc/" + strconv.FormatInt(pid, 10) + "/io") // FindCount returns 0 for empty text.
	return Transfer{ReadBytes: FindCount(text, "read_bytes:"), WrittenBytes: FindCount(text, "write_bytes:")}
}

// ReadNetwork returns the traffic of the network namespace of the process pid, except that on loopback.
func ReadNetwork(pid int) (Transfer, error) {
	text, err := ReadKernelFile("/proc/" + strconv.Itoa(pid) + "/net/dev")
	return parseNetworkDevices(text), err
}

func parseNetworkDevices(text string) (total Transfer) {
	const sentBytesIndex = 8
	for line := range strings.Lines(text) {
		name, counters, _ := strings.Cut(line, ":")
		if fields := strings.Fields(counters); len(fields) > sentBytesIndex && strings.TrimSpace(name) != "lo" {
			total = total.Add(Transfer{ReadBytes: ParseCount(fields[0]), WrittenBytes: ParseCount(fields[sentBytesIndex])})
		}
	}
	return total
}
