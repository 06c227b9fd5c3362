package doctor

import (
	"errors"
	"io/fs"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"berth/internal/resource/network"
)

const kernelCheck = "kernel"

func checkKernel() []Result {
	missing, err := network.ProbeKernel()
	return evaluateKernel(listMissingContainerFeatures(), missing, err)
}

// listMissingContainerFeatures reports a feature only if the kernel says that it lacks it, not if the caller lacks privileges.
func listMissingContainerFeatures() []string {
	var missing []string
	// Unlike a read of /proc/filesystems, fsopen loads the module.
	if fd, err := unix.Fsopen("overlay", unix.FSOPEN_CLOEXEC); err == nil {
		_ = unix.Close(fd) // The filesystem context is unused.
	} else if errors.Is(err, unix.ENODEV) {
		missing = append(missing, "overlay")
	}
	if _, err := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0); errors.Is(err, unix.EINVAL) {
		missing = append(missing, "CONFIG_SECCOMP")
	}
	return missing
}

// evaluateKernel converts the missing features, and the error of network.ProbeKernel, to results.
func evaluateKernel(containerFeatures []string, networkFeatures network.MissingFeatures, probeErr error) []Result {
	const remediation = "Install the kernel's modules, or use a newer image (Container-Optimized OS 113 or later)."
	describeMissing := func(features []string, dependents string) string {
		return "lacks " + strings.Join(features, ", ") + ", which " + dependents + " need"
	}
	var results []Result
	if len(containerFeatures) > 0 {
		results = append(results, newErrorResult(kernelCheck, describeMissing(containerFeatures, "containers"), remediation))
	}
	ipv6Features := slices.DeleteFunc(slices.Clone(networkFeatures.IPv6), func(name string) bool {
		return slices.Contains(networkFeatures.Required, name)
	})
	switch {
	case errors.Is(probeErr, fs.ErrPermission):
		results = append(results, newWarningResult(kernelCheck, "cannot check pod networks: "+probeErr.Error(), "Run this as root."))
	case probeErr != nil:
		results = append(results, newErrorResult(kernelCheck, probeErr.Error(),
			"Use a kernel with CONFIG_NET_NS, and check user.max_net_namespaces.\nPods with hostNetwork: true are not affected."))
	case len(networkFeatures.Required) > 0:
		results = append(results, newErrorResult(kernelCheck, describeMissing(networkFeatures.Required, "pod networks"),
			remediation+"\nPods with hostNetwork: true are not affected."))
	}
	if len(ipv6Features) > 0 {
		results = append(results, newWarningResult(kernelCheck, describeMissing(ipv6Features, "IPv6 pod networks"), remediation))
	}
	if len(results) == 0 {
		return []Result{newPassResult(kernelCheck, "supports containers and pod networks")}
	}
	return results
}
