package launcher

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"berth/internal/pod"
	"berth/internal/resource/image"
)

// Docker's defaults for a HEALTHCHECK.
const (
	defaultHealthCheckInterval = 30 * time.Second
	defaultHealthCheckTimeout  = 30 * time.Second
	defaultHealthCheckRetries  = 3
)

// Limits on a HEALTHCHECK, which the author of an image controls. The command is stored in the pod's record.
const (
	minHealthCheckInterval     = 250 * time.Millisecond
	maxHealthCheckCommandBytes = 16 << 10
)

// recordHealthChecks sets the HealthChecks of request.Revision, and adds a warning for each HEALTHCHECK that it must ignore.
func recordHealthChecks(request *Request) {
	revision := request.Revision
	for _, container := range revision.Spec.Containers {
		if revision.Spec.Job || HasArtifact(container) || container.Role == pod.RoleInit || container.ReadinessProbe != nil {
			continue
		}
		probe, err := convertHealthCheck(overrideHealthCheck(request.Contents.Images[container.Name], container.HealthCheck))
		if err != nil {
			request.Warnings = append(request.Warnings, fmt.Sprintf("container %s: the image's HEALTHCHECK is ignored: %v", container.Name, err))
		}
		if probe == nil {
			continue
		}
		if revision.HealthChecks == nil {
			revision.HealthChecks = map[string]pod.Probe{}
		}
		revision.HealthChecks[container.Name] = *probe
	}
}

// overrideHealthCheck returns img, or a copy in whose HEALTHCHECK the non-zero fields of override replace the image's, as in Docker.
func overrideHealthCheck(img *image.Image, override *pod.HealthCheck) *image.Image {
	if override == nil {
		return img
	}
	config := *cmp.Or(img.Config.Healthcheck, &v1.HealthConfig{})
	if len(override.Test) > 0 {
		config.Test = override.Test
	}
	config.Interval = cmp.Or(override.Interval, config.Interval)
	config.Timeout = cmp.Or(override.Timeout, config.Timeout)
	config.StartPeriod = cmp.Or(override.StartPeriod, config.StartPeriod)
	config.Retries = cmp.Or(override.Retries, config.Retries)
	overridden := *img
	overridden.Config.Healthcheck = &config
	overridden.HealthCheckStartInterval = cmp.Or(override.StartInterval, img.HealthCheckStartInterval)
	return &overridden
}

// convertHealthCheck returns the HEALTHCHECK of img with Docker's defaults applied, or nil if it has none or disables it.
func convertHealthCheck(img *image.Image) (*pod.Probe, error) {
	config := img.Config.Healthcheck
	if config == nil || len(config.Test) == 0 || config.Test[0] == "NONE" {
		return nil, nil
	}
	argv, err := buildHealthCheckCommand(config.Test, img.Config.Shell)
	if err != nil {
		return nil, err
	}
	return &pod.Probe{
		Action:           pod.Action{Exec: argv},
		Period:           max(cmp.Or(max(config.Interval, 0), defaultHealthCheckInterval), minHealthCheckInterval),
		Timeout:          cmp.Or(max(config.Timeout, 0), defaultHealthCheckTimeout),
		StartPeriod:      max(config.StartPeriod, 0),
		StartInterval:    max(img.HealthCheckStartInterval, 0),
		SuccessThreshold: 1,
		FailureThreshold: cmp.Or(max(config.Retries, 0), defaultHealthCheckRetries),
	}, nil
}

// buildHealthCheckCommand returns the argv for test, whose first element is its type. shell is the image's SHELL, if any.
func buildHealthCheckCommand(test, shell []string) ([]string, error) {
	var argv []string
	switch testType, arguments := test[0], test[1:]; {
	case testType != "CMD" && testType != "CMD-SHELL":
		return nil, fmt.Errorf("its type is %.20q, expected CMD, CMD-SHELL or NONE", testType)
	case len(arguments) == 0 || arguments[0] == "":
		return nil, errors.New("its command is empty")
	case testType == "CMD":
		argv = slices.Clone(arguments)
	case len(shell) > 0:
		argv = slices.Concat(shell, arguments)
	default:
		argv = slices.Concat([]string{"/bin/sh", "-c"}, arguments)
	}
	if byteCount := len(strings.Join(argv, " ")); byteCount > maxHealthCheckCommandBytes {
		return nil, fmt.Errorf("its command has %d bytes, and the limit is %d", byteCount, maxHealthCheckCommandBytes)
	}
	return argv, nil
}
