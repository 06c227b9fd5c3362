//go:build !windows

package output

import "os"

// enableANSI returns true, because a Unix terminal needs no setup to interpret escape sequences.
func enableANSI(*os.File) bool { return true }
