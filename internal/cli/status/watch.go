package status

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"berth/internal/api/control"
	"berth/internal/pod"
)

// watchStatus passes each status document to printer. It reconnects after an agent restart.
func watchStatus(ctx context.Context, client control.Client, printer watchPrinter) error {
	group, ctx := errgroup.WithContext(ctx)
	// All calls to printer run on the second goroutine, so it needs no lock.
	printerCalls := make(chan func() error)
	enqueueCall := func(call func() error) {
		select {
		case printerCalls <- call:
		case <-ctx.Done():
		}
	}
	group.Go(func() error {
		return control.RetryWhileUnavailable(ctx, func() error {
			connected := false
			err := client.Watch(ctx, func(report pod.Report) error {
				connected = true
				enqueueCall(func() error { return printer.printReport(report) })
				return nil
			})
			if connected && errors.Is(err, control.ErrAgentUnavailable) {
				enqueueCall(printer.printDisconnect)
			}
			return err
		})
	})
	group.Go(func() (err error) {
		for ticks := time.Tick(time.Second); err == nil; {
			select {
			case call := <-printerCalls:
				err = call()
			case <-ticks:
				err = printer.refreshOutput()
			case <-ctx.Done():
				err = ctx.Err()
			}
		}
		return err
	})
	return group.Wait()
}
