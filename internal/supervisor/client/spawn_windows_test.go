package client

import (
	"errors"
	"os"
	"testing"

	"berth/internal/api/supervisorapi"
	"berth/internal/state/layout"
	"berth/test/testutil"
)

func TestSpawnSupervisor_DuringShutdown(t *testing.T) {
	paths, err := layout.New(t.TempDir())
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, os.MkdirAll(paths.SupervisorDir(), 0o700))
	testutil.RequireNoError(t, os.WriteFile(supervisorapi.ShutdownMarkerPath(paths), nil, 0o600))
	if err := spawnSupervisor(t.Context(), paths, nil); !errors.Is(err, supervisorapi.ErrShuttingDown) {
		t.Errorf("expected %v, got %v", supervisorapi.ErrShuttingDown, err)
	}
}
