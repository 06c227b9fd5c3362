package supervisorapi

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"

	"berth/internal/platform/fsutil"
	"berth/internal/platform/localsock"
	"berth/internal/state/layout"
)

// ListRunLayers returns the image layer directories of every run that the supervisor has stored. It needs no connection, and skips
// a run whose spec is unreadable.
func ListRunLayers(paths layout.Layout) []string {
	specFiles, _ := fs.Glob(os.DirFS(paths.SupervisorDir()), "runs/*/*/spec*") // It fails only for an invalid pattern.
	var layers []string
	for _, specFile := range specFiles {
		spec, _ := fsutil.ReadJSON[RunSpec](filepath.Join(paths.SupervisorDir(), specFile))
		for i := range spec.Tasks {
			if image := spec.Tasks[i].Image; image != nil {
				layers = append(layers, image.Rootfs.Layers...)
			}
		}
	}
	return layers
}

// CheckSupervisor returns ErrNotResponding if a supervisor listens and sends no status before ctx is done.
func CheckSupervisor(ctx context.Context, paths layout.Layout) error {
	socket, err := localsock.Dial(ctx, paths.SupervisorDir(), SocketName)
	if err == nil {
		defer socket.Close()
		defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
		_, err = socket.Read(make([]byte, 1))
	}
	if err != nil && ctx.Err() != nil {
		return ErrNotResponding
	}
	return nil
}
