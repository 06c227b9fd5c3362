//go:build !linux

package oci

import (
	"context"
	"errors"
	"fmt"

	"berth/internal/api/supervisorapi"
)

// FindRuntime returns errors.ErrUnsupported, because containers need Linux.
func FindRuntime(context.Context, string) (supervisorapi.OCIRuntime, error) {
	return supervisorapi.OCIRuntime{}, fmt.Errorf("%w: container images run only on Linux", errors.ErrUnsupported)
}
