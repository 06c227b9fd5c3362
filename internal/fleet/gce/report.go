package gce

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"path"
	"time"

	"berth/internal/fleet"
	"berth/internal/metadata"
	"berth/internal/platform/syncutil"
	"berth/internal/pod"
	"berth/packaging"
)

const (
	// Guest attributes cannot be watched, and are limited to 10 queries per minute and VM. API reads may count against
	// that limit, and a busy agent writes four times per minute. The first poll detects a rejected manifest; the second
	// comes just after the earliest time at which a revision can be proven.
	firstPollDelay = 3 * time.Second
	pollInterval   = 10 * time.Second
	// rechecksPerInterval is a tenth of the reads that the client may make in pollInterval.
	rechecksPerInterval = 20
	// installPollPeriod is the number of polls of a missing status per read of the installer's status, within the same limit.
	installPollPeriod = 3
	// maxReportAge tolerates one lost refresh. The agent refreshes its report every five minutes.
	maxReportAge = 11 * time.Minute
)

const reasonNoReport = "no status in the guest attribute " + metadata.StatusAttribute + ": is Berth running there?"

// loadReport sets node.Report of v.
func (b *instanceBackend) loadReport(ctx context.Context, v *vm) (err error) {
	switch {
	case v.node.StoppedState != "":
		v.node.Report.UnavailableReason = v.node.StoppedState
	case v.guestAttributes == guestAttributesOff:
		v.node.Report.UnavailableReason = "guest attributes are off"
	case v.guestAttributes == guestAttributesForbidden:
		v.node.Report.UnavailableReason = reasonForbidden
	default:
		v.node.Report, err = b.fetchReport(ctx, v)
		switch v.node.Report.UnavailableReason {
		case reasonForbidden:
			v.guestAttributes = guestAttributesForbidden
		case reasonNoReport:
			v.node.Report.UnavailableReason, err = b.explainMissingReport(ctx, v)
		}
	}
	return err
}

// fetchReport reads the status guest attribute of v. A missing, invalid or stale report sets UnavailableReason and is not an error.
func (b *instanceBackend) fetchReport(ctx context.Context, v *vm) (fleet.Report, error) {
	value, err := b.getGuestAttribute(ctx, v, metadata.StatusAttribute)
	switch {
	case errors.Is(err, errForbidden):
		return fleet.Report{UnavailableReason: reasonForbidden}, nil
	case err != nil:
		return fleet.Report{}, fmt.Errorf("read the status of instance %s: %w", v.name, err)
	case !value.IsSet:
		return fleet.Report{UnavailableReason: reasonNoReport}, nil
	}
	var report pod.Report
	if err := json.Unmarshal([]byte(value.Text), &report); err != nil || report.Time.IsZero() {
		return fleet.Report{UnavailableReason: "the guest attribute " + metadata.StatusAttribute + " was not written by Berth"}, nil
	}
	if time.Since(report.Time) > maxReportAge {
		reason := "no status since " + report.Time.UTC().Format(time.RFC3339) + ": the VM or its agent is down"
		return fleet.Report{UnavailableReason: reason}, nil
	}
	return fleet.Report{Time: report.Time, Pods: report.Pods}, nil
}

// explainMissingReport returns why v has no status, which is known if v has been set up to install Berth.
func (b *instanceBackend) explainMissingReport(ctx context.Context, v *vm) (string, error) {
	if v.metadata[pod.KeyPackage] == "" {
		return reasonNoReport, nil
	}
	status, err := b.fetchInstallStatus(ctx, v)
	switch status.State {
	case "":
		return "Berth's installer has not run yet: it runs at boot, so reboot the VM unless it is booting", err
	case packaging.StateInstalling:
		return "Berth is being installed", nil
	case packaging.StateRetrying:
		return "Berth's installer is retrying: " + status.Message, nil
	case packaging.StateFailed:
		return "Berth's installer has failed, and runs again at the next boot: " + status.Message, nil
	default:
		return reasonNoReport, nil
	}
}

// fetchInstallStatus returns the installer's last status, or the zero value if it has written none.
func (c *Client) fetchInstallStatus(ctx context.Context, v *vm) (packaging.Status, error) {
	value, err := c.getGuestAttribute(ctx, v, path.Join(path.Dir(metadata.StatusAttribute), packaging.StatusKey))
	if err != nil {
		return packaging.Status{}, fmt.Errorf("read the installer's status of instance %s: %w", v.name, err)
	}
	var status packaging.Status
	_ = json.Unmarshal([]byte(value.Text), &status) // any process on the VM can write another value
	return status, nil
}

func (b *instanceBackend) ReadReport(ctx context.Context, node string, _ pod.Name) (fleet.Report, error) {
	v := b.findVM(node)
	if v == nil {
		return fleet.Report{UnavailableReason: fleet.ErrNodeNotFound.Error()}, nil
	}
	return b.fetchReport(ctx, v)
}

func (b *instanceBackend) RecheckLimit() fleet.RecheckLimit {
	return fleet.RecheckLimit{NodeCount: rechecksPerInterval, Interval: pollInterval}
}

func (b *instanceBackend) WatchReports(ctx context.Context, node string, _ pod.Name) iter.Seq2[fleet.Report, error] {
	v := b.vms[node]
	return func(yield func(fleet.Report, error) bool) {
		missingCount := 0
		explanation := reasonNoReport
		for delay := firstPollDelay; syncutil.Sleep(ctx, delay); delay = pollInterval {
			report, err := b.fetchReport(ctx, v)
			if report.UnavailableReason == reasonNoReport {
				// The API also returns 404 for the guest attributes of a deleted VM.
				_, err = b.getInstance(ctx, v.zone, v.name)
				if hasStatusCode(err, http.StatusNotFound) {
					err = fleet.ErrNodeNotFound
				}
				if err == nil && missingCount%installPollPeriod == 0 {
					explanation, err = b.explainMissingReport(ctx, v)
				}
				missingCount++
				report.UnavailableReason = explanation
			}
			if !yield(report, err) || err != nil {
				return
			}
		}
		yield(fleet.Report{}, ctx.Err())
	}
}
