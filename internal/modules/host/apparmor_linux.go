package host

import (
	"context"
	"fmt"

	"berth/internal/platform/apparmor"
	"berth/internal/pod"
	"berth/internal/reconciler/launcher"
)

// selectAppArmorProfile returns the profile for a container of run, or "" for none. If the default profile cannot be loaded,
// the container runs without it, and InspectRun reports that.
func (m *Module) selectAppArmorProfile(ctx context.Context, run *launcher.Run, security pod.Security) (string, error) {
	switch name := security.AppArmorProfile; {
	case name == pod.AppArmorUnconfined:
		return "", nil
	case name != "" && !m.appArmor.IsEnabled():
		return "", fmt.Errorf("AppArmor profile %q: AppArmor is not enabled on this machine", name)
	case name != "" && !m.appArmor.IsLoaded(name):
		return "", fmt.Errorf("AppArmor profile %q is not loaded; load it with apparmor_parser --replace FILE", name)
	case name != "":
		return name, nil
	case security.Privileged || !m.appArmor.IsEnabled():
		return "", nil
	}
	err := m.appArmor.EnsureDefaultProfile(ctx)
	if err == nil || ctx.Err() != nil {
		return apparmor.DefaultProfile, ctx.Err()
	}
	warning := fmt.Sprintf("the containers have no AppArmor profile: %v; install a working apparmor_parser, then restart the pod", err)
	_, err = run.WriteBundleFile(appArmorWarningName, []byte(warning))
	return "", err
}
