package access

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"

	"berth/internal/api/control"
	"berth/internal/platform/fsutil"
	"berth/internal/platform/process"
	"berth/internal/resource/image"
)

// completeSession sets the fields of session that describe mounts and the debug container.
func (s *Service) completeSession(ctx context.Context, found target, request control.SessionRequest, session *control.Session) error {
	config, err := s.describeFiles(found, session)
	if err != nil {
		return err
	}
	var images []*image.Image
	defer func() { releaseImages(images) }()
	if img, err := s.deps.Images.AcquireStoredImage(found.digest); err == nil {
		images = append(images, img)
		if !session.HasImage {
			session.HasImage = true
			session.Layers = img.LayerDirs
		}
	}
	var debugImage *image.Image
	if request.Debug != nil {
		if debugImage, err = s.deps.Images.AcquireImage(ctx, request.Debug.Image, found.spec.PullSecrets); err != nil {
			return err
		}
		images = append(images, debugImage)
		// A pull takes long enough for the container to restart.
		if found, err = s.findTarget(ctx, found.pod, request.Container); err != nil {
			return err
		}
		if config, err = s.describeFiles(found, session); err != nil {
			return err
		}
	}
	if session.Dir, err = s.createLease(request.OwnerPID, images); err != nil || debugImage == nil {
		return err
	}
	session.Debug, err = s.buildDebugContainer(ctx, found, config, *request.Debug, debugImage, session)
	return err
}

// describeFiles sets the process, the mounts and, if the container has a run, the layers of session. It returns the container's
// runtime config, or nil if there is none.
func (s *Service) describeFiles(found target, session *control.Session) (*specs.Spec, error) {
	session.ProcessID = found.getProcessID()
	session.Mounts = nil
	if session.Artifact != nil {
		return nil, nil
	}
	var config *specs.Spec
	if found.task != nil {
		config, _ = fsutil.ReadJSONWithBackup[*specs.Spec](found.task.Image.ConfigPath) // It is missing once the run is released.
	}
	if config == nil {
		var err error
		if session.Mounts, err = s.deps.LocateMounts(found.pod, found.spec, found.container); err != nil {
			return nil, fmt.Errorf("locate the volumes of pod %s: %w", found.pod, err)
		}
	} else {
		session.HasImage = true
		session.Layers = found.task.Image.Rootfs.Layers
		if upperDir := filepath.Join(found.task.Image.ScratchDir, "upper"); found.task.Image.PreserveWritableLayer && isPresent(upperDir) {
			session.Layers = append(slices.Clone(session.Layers), upperDir)
		}
		session.Mounts = listBindMounts(config, found.task.Image.TerminationFile)
	}
	for i, mount := range session.Mounts {
		if mount.Source != "" && !isPresent(filepath.Join(mount.Source, mount.SubPath)) {
			session.Mounts[i].Source = ""
		}
	}
	return config, nil
}

// listBindMounts omits terminationFile, which belongs to one attempt.
func listBindMounts(config *specs.Spec, terminationFile string) []control.SessionMount {
	var mounts []control.SessionMount
	for _, mount := range config.Mounts {
		if mount.Type == "bind" && mount.Source != terminationFile {
			mounts = append(mounts, control.SessionMount{
				Source: mount.Source, Destination: mount.Destination,
				ReadOnly: slices.Contains(mount.Options, "ro"), RecursiveReadOnly: slices.Contains(mount.Options, "rro"),
			})
		}
	}
	return mounts
}

func isPresent(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func releaseImages(images []*image.Image) {
	for _, img := range images {
		img.Release()
	}
}

// getProcessID returns the zero value unless the container is running.
func (t target) getProcessID() process.ID {
	if !t.isRunning() {
		return process.ID{}
	}
	return t.status.ProcessID
}
