package top

import (
	"strconv"
	"strings"

	"berth/internal/api/usageapi"
)

// formatCores returns cores in at most four characters, for fewer than 10,000.
func formatCores(cores float64) string {
	return strings.TrimSuffix(strconv.FormatFloat(cores, 'f', 2, 64)[:4], ".")
}

// formatMemory returns byteCount in at most five characters, in the binary units of a manifest's limits, such as "512Mi".
func formatMemory(byteCount int64) string {
	return formatQuantity(byteCount, 1024, []string{"", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"})
}

// formatThroughput returns the two rates in decimal units, such as "1.2k/340M".
func formatThroughput(throughput usageapi.Throughput) string {
	suffixes := []string{"", "k", "M", "G", "T", "P", "E"}
	return formatQuantity(throughput.ReadBytesPerSecond, 1000, suffixes) + "/" + formatQuantity(throughput.WriteBytesPerSecond, 1000, suffixes)
}

// formatQuantity returns at most three characters and a suffix. Each suffix is base times the previous one.
func formatQuantity(count int64, base float64, suffixes []string) string {
	value := float64(count)
	index := 0
	for value >= 999.5 {
		value /= base
		index++
	}
	decimalCount := 0
	if index > 0 && value < 9.95 {
		decimalCount = 1
	}
	return strconv.FormatFloat(value, 'f', decimalCount, 64) + suffixes[index]
}
