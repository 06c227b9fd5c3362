package control

import (
	"context"

	"berth/internal/api/usageapi"
	"berth/internal/pod"
)

const (
	methodSampleUsage method = "sampleUsage"
	methodMeasureDisk method = "measureDisk"
)

// UsageBackend is the part of Backend that serves `berth top` and `berth df`. name selects a pod or an application, and is
// empty for the whole VM.
type UsageBackend interface {
	// SampleUsage reads the counters of the containers.
	SampleUsage(ctx context.Context, name pod.Name) (usageapi.Sample, error)
	// MeasureDisk walks the state directory.
	MeasureDisk(ctx context.Context, name pod.Name) (usageapi.DiskReport, error)
}

// SampleUsage calls UsageBackend.SampleUsage.
func (c Client) SampleUsage(ctx context.Context, name pod.Name) (usageapi.Sample, error) {
	resp, err := c.callUnary(ctx, request{Method: methodSampleUsage, Pod: name})
	return resp.Sample, err
}

// MeasureDisk calls UsageBackend.MeasureDisk.
func (c Client) MeasureDisk(ctx context.Context, name pod.Name) (usageapi.DiskReport, error) {
	resp, err := c.callUnary(ctx, request{Method: methodMeasureDisk, Pod: name})
	return resp.Disk, err
}
