package hostinfo

import (
	"fmt"
	"os"
	"strings"
)

// ReadBootID returns an identifier that is unique to the current boot.
func ReadBootID() (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id)), err
}

// ReadMemory returns the total and available memory of the host in bytes.
func ReadMemory() (total, available int64) {
	text, _ := os.ReadFile("/proc/meminfo") // on error, both values are 0
	for line := range strings.Lines(string(text)) {
		_, _ = fmt.Sscanf(line, "MemTotal: %d", &total)
		_, _ = fmt.Sscanf(line, "MemAvailable: %d", &available)
	}
	return total << 10, available << 10
}
