package dirwatch

import "time"

// startPollTimer supplements events with polling, because Windows reports a write to an open file only on a cache flush.
func startPollTimer() <-chan time.Time { return time.After(500 * time.Millisecond) }
