package nameserver

import (
	"errors"
	"io/fs"
	"os"
	"sync"

	"berth/internal/platform/fsutil"
	"berth/internal/resource/network/names"
)

// zoneFile caches the stored zone. It is safe for concurrent use.
type zoneFile struct {
	path string

	mu   sync.Mutex
	info fs.FileInfo
	zone *names.Zone
}

// getZone returns the zone, or nil if the file does not exist. It checks the file at each call, because a pod can send its first
// query before the change notification is handled. If the file is unreadable, the previous zone stays in effect.
func (f *zoneFile) getZone() *names.Zone {
	f.mu.Lock()
	defer f.mu.Unlock()
	info, err := os.Stat(f.path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		f.info = nil
		f.zone = nil
	case err != nil, f.info != nil && os.SameFile(f.info, info) && f.info.ModTime().Equal(info.ModTime()):
	default:
		if zone, err := fsutil.ReadJSON[names.Zone](f.path); err == nil && zone.Gateway.Is4() {
			f.info = info
			f.zone = &zone
		}
	}
	return f.zone
}
