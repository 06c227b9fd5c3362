package supervisorapi

import (
	"testing"

	"berth/internal/platform/process"
)

func TestWireFormat_AttemptHandles(t *testing.T) {
	owner := process.HandleOwner{PID: 42, StartTime: 4242}
	assertWireFormat(t, "attempt_handles.json", AttemptHandles{Owner: owner, Job: 4, Stdout: 8, Stderr: 12})
}
