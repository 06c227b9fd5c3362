//go:build !windows

package dirwatch

import "time"

func startPollTimer() <-chan time.Time { return nil }
