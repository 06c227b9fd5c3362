package launcher

import (
	"errors"
	"fmt"

	"berth/internal/platform/errdefs"
	"berth/internal/pod"
)

const cannotSwitchUser = "but on Windows every process runs as Berth's own user"

// validatePlatformSupport rejects the fields that Windows cannot honor, before anything is fetched. The image store
// rejects images.
func validatePlatformSupport(spec *pod.Spec) error {
	if spec.Resources != (pod.Resources{}) && len(spec.Containers) > 1 {
		return errdefs.Permanent(errors.New("on Windows several containers cannot share the pod's resources; set them on each container"))
	}
	if spec.Policy.HasExplicitRunAs && spec.Home.RunAs != "root" {
		return errdefs.Permanent(fmt.Errorf("run_as is %s, %s; remove it, or set it to root", spec.Home.RunAs, cannotSwitchUser))
	}
	for _, container := range spec.Containers {
		if request := describeUserRequest(container); request != "" && !HasImage(container) {
			return errdefs.Permanent(fmt.Errorf("container %s: %s, %s; remove it", container.Name, request, cannotSwitchUser))
		}
	}
	return nil
}

// describeUserRequest names the field that asks for a user or group other than root, or returns "". It ignores the user of a
// p2 launchable, which defaults to the pod's ID and so may not have been requested.
func describeUserRequest(container pod.Container) string {
	security := container.Security
	isNamed := container.Launchable == nil && security.HostUser != "" && security.HostUser != "root"
	switch {
	case security.RunAsNonRoot:
		return "runAsNonRoot is set"
	case isNamed || security.UID != nil && *security.UID != 0:
		return "runAsUser is not root"
	case security.GID != nil && *security.GID != 0:
		return "runAsGroup is not root"
	}
	return ""
}
