package access

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"

	"berth/internal/platform/cgroup"
	"berth/internal/platform/fsutil"
	"berth/internal/platform/process"
	"berth/internal/resource/image"
)

const leaseFileName = "lease.json"

// lease ties the resources of a session to its owner. It is stored in the session's directory, so that the next agent continues it.
type lease struct {
	Owner   process.ID `json:"owner"`
	Digests []string   `json:"digests,omitempty"`
}

func (s *Service) getSessionsDir() string { return filepath.Join(s.config.Paths.RunDir, "sessions") }

// getCgroupPath returns the cgroup of a session's debug container. Its name is not that of a run or an attempt, so it is no orphan.
func (s *Service) getCgroupPath(sessionDir string) string {
	return path.Join(s.config.Paths.CgroupPath(), "debug-"+filepath.Base(sessionDir))
}

// createLease returns the directory of a new session, which keeps images stored until the process ownerPID has exited.
func (s *Service) createLease(ownerPID int, images []*image.Image) (sessionDir string, err error) {
	var created lease
	if created.Owner, err = process.Identify(ownerPID); err != nil {
		return "", fmt.Errorf("identify the client process %d: %w", ownerPID, err)
	}
	for _, img := range images {
		created.Digests = append(created.Digests, img.Digest)
	}
	sessionDir = filepath.Join(s.getSessionsDir(), rand.Text())
	if err := os.MkdirAll(sessionDir, 0o700); err != nil {
		return "", err
	}
	s.watchLease(sessionDir, created)
	return sessionDir, fsutil.ReplaceJSON(filepath.Join(sessionDir, leaseFileName), created)
}

// ResumeSessions takes over the sessions of an earlier agent, and removes those whose owner has exited. Call it once, before OpenSession.
func (s *Service) ResumeSessions() error {
	names, err := fsutil.ListNames(s.getSessionsDir())
	for _, name := range names {
		sessionDir := filepath.Join(s.getSessionsDir(), name)
		stored, _ := fsutil.ReadJSON[lease](filepath.Join(sessionDir, leaseFileName)) // The zero value has no owner, and is removed.
		s.watchLease(sessionDir, stored)
	}
	return err
}

func (s *Service) watchLease(sessionDir string, watched lease) {
	var images []*image.Image
	for _, digest := range watched.Digests {
		if img, err := s.deps.Images.AcquireStoredImage(digest); err == nil {
			images = append(images, img)
		}
	}
	s.deps.Go(func(ctx context.Context) error {
		if err := watched.Owner.WaitForExit(ctx); err != nil {
			return err
		}
		defer releaseImages(images)
		return s.removeSession(sessionDir)
	})
}

// removeSession kills the session's debug container. Its mounts end with its last process.
func (s *Service) removeSession(sessionDir string) error {
	group, err := cgroup.Load(s.getCgroupPath(sessionDir))
	if err == nil && group.Exists() {
		err = group.Destroy()
	}
	if err != nil && !errors.Is(err, os.ErrPermission) {
		return err
	}
	return fsutil.RemoveAll(sessionDir)
}
