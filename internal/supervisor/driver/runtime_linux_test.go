package driver

import (
	"errors"
	"syscall"
	"testing"

	"berth/test/testutil"
)

func TestParseRuntimeError_RecoversFullDisk(t *testing.T) {
	for message, expected := range map[string]bool{
		"cannot mkdir `proc`: No space left on device": true,
		"mkdir /proc: no space left on device":         true,
		"executable file not found":                    false,
	} {
		testutil.AssertEqual(t, message, errors.Is(parseRuntimeError(message), syscall.ENOSPC), expected)
	}
}
