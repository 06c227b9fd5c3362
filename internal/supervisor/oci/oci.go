// Package oci builds the inputs of an OCI runtime: a runtime config with Docker's defaults, and a root filesystem. It also
// finds the runtime's executable.
package oci

import "berth/internal/api/supervisorapi"

// Rootfs is the root filesystem of a container, as a stack of image layers.
type Rootfs supervisorapi.Rootfs
