package winservice

import (
	"context"
	"errors"
	"testing"

	"golang.org/x/sys/windows/svc"
)

func TestExecute_DistinguishesShutdownFromStop(t *testing.T) {
	for cmd, expected := range map[svc.Cmd]error{svc.Stop: context.Canceled, svc.PreShutdown: ErrShutdown} {
		requests := make(chan svc.ChangeRequest, 1)
		status := make(chan svc.Status, 2)
		requests <- svc.ChangeRequest{Cmd: cmd}
		h := &handler{work: func(ctx context.Context) error {
			<-ctx.Done()
			return context.Cause(ctx)
		}}
		if _, code := h.Execute(nil, requests, status); !errors.Is(h.err, expected) || code == 0 {
			t.Errorf("command %d: got error %v and exit code %d", cmd, h.err, code)
		}
		if running, stopping := <-status, <-status; running.Accepts&svc.AcceptPreShutdown == 0 || stopping.State != svc.StopPending {
			t.Errorf("command %d reported %+v and %+v", cmd, running, stopping)
		}
	}
}
