package access

import (
	"context"

	"berth/internal/api/control"
	"berth/internal/pod"
	"berth/internal/reconciler/launcher"
)

// OpenSession describes the files of a container and, if request asks for one, a debug container. The images that they need stay
// stored until the session's owner has exited.
func (s *Service) OpenSession(ctx context.Context, name pod.Name, request control.SessionRequest) (control.Session, error) {
	found, err := s.findTarget(ctx, name, request.Container)
	if err != nil {
		return control.Session{}, err
	}
	session := control.Session{Container: found.container.Name}
	if found.task != nil && found.task.Process != nil {
		session.Artifact = &control.ArtifactAccess{Dir: found.task.Process.Dir, User: found.task.Process.User}
	} else if found.container.Name != "" && !launcher.HasImage(*found.container) {
		session.Artifact = &control.ArtifactAccess{}
	}
	if session.Artifact != nil && request.Debug == nil {
		return session, nil
	}
	err = s.completeSession(ctx, found, request, &session)
	return session, err
}
