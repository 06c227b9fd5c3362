//go:build !linux

package konlet

import "time"

func getBootTime() time.Time { return time.Time{} }
