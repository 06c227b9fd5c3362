package output

import "github.com/docker/go-units"

// FormatSize formats a byte count in decimal units with up to four significant digits, such as "2.09GB".
func FormatSize(bytes int64) string { return units.HumanSizeWithPrecision(float64(bytes), 4) }
