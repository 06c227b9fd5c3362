package access

import (
	"context"
	"errors"

	"berth/internal/api/control"
	"berth/internal/platform/process"
)

var errNoContainers = errors.New("container images do not run on Windows")

// ResumeSessions does nothing, because no session on Windows has resources.
func (s *Service) ResumeSessions() error { return nil }

func (s *Service) completeSession(context.Context, target, control.SessionRequest, *control.Session) error {
	return errNoContainers
}

func (s *Service) buildContainerCommand(context.Context, target, control.ExecRequest) (process.Command, error) {
	return process.Command{}, errNoContainers
}
