package kube

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

// parsePodSpec parses a PodSpec, and returns its restartPolicy field for the controller to validate. The "berth/"
// annotations in controllerAnnotations apply unless metadata overrides them.
func (b *specBuilder) parsePodSpec(value yamlnode.Value, metadata yamlnode.Object, controllerAnnotations ...yamlnode.Value) yamlnode.Value {
	podSpec := value.SuppressErrorsIfMissing().Object(podSpecSchema)
	spec := &b.spec

	spec.RestartPolicy = cmp.Or(podfield.ParseRestartPolicy(podSpec.Get("restartPolicy")), pod.RestartAlways)
	spec.Job = spec.RestartPolicy == pod.RestartNever
	spec.MaxRuntime = parsePositiveSeconds(podSpec.Get("activeDeadlineSeconds"))
	if gracePeriod := podSpec.Get("terminationGracePeriodSeconds"); gracePeriod.IsSet() {
		spec.StopGracePeriod = gracePeriod.Seconds()
	}
	for _, entry := range metadata.Get("labels").Entries() {
		setMapEntry(&spec.Labels, entry.Key, entry.Text())
	}
	for _, annotations := range controllerAnnotations {
		b.annotations.ApplyAnnotations(spec, annotations)
	}
	otherAnnotations := b.annotations.ApplyAnnotations(spec, metadata.Get("annotations"))
	for _, entry := range otherAnnotations {
		setMapEntry(&spec.Annotations, entry.Key, entry.Text())
	}
	spec.NodeSelector = podSpec.Get("nodeSelector").TextMap()
	spec.PullSecrets = podSpec.Get("imagePullSecrets").ParseItems(func(item yamlnode.Value) pod.SecretRef {
		return pod.SecretRef{Name: podfield.ParseSecretName(item.Object(pullSecretSchema).Get("name"))}
	})

	serviceAccount := podSpec.Get("serviceAccountName").Or(podSpec.Get("serviceAccount"))
	b.serviceAccount = cmp.Or(serviceAccount.Text(), "default")
	if b.serviceAccount != "default" {
		serviceAccount.Warnf("ignored: the pod has the VM's own identity")
	}

	b.appArmorAnnotations = listAppArmorAnnotations(otherAnnotations)
	b.parseIsolation(podSpec)
	b.parseNameResolution(podSpec)
	b.parsePodSecurity(podSpec.Get("securityContext").Object(podSecuritySchema))
	b.parseContainersAndVolumes(podSpec)
	b.applyTokenMount(podSpec.Get("automountServiceAccountToken"))
	b.validateOS(podSpec.Get("os"))
	b.applyRuntimeAnnotations(otherAnnotations)
	return podSpec.Get("restartPolicy")
}

// setMapEntry allocates *target on first use, so that a map without entries stays nil.
func setMapEntry(target *map[string]string, key, value string) {
	if *target == nil {
		*target = map[string]string{}
	}
	(*target)[key] = value
}

// parsePositiveSeconds returns a positive number of seconds as a duration, or 0 if value is missing.
func parsePositiveSeconds(value yamlnode.Value) time.Duration {
	return time.Duration(value.Int(1, math.MaxInt32)) * time.Second
}

// parseIsolation parses the fields that select Linux namespaces and the container runtime.
func (b *specBuilder) parseIsolation(podSpec yamlnode.Object) {
	b.spec.HostNetwork = podSpec.Get("hostNetwork").Bool()
	b.spec.HostPID = podSpec.Get("hostPID").Bool()
	b.spec.HostIPC = podSpec.Get("hostIPC").Bool()
	b.spec.SharePID = podSpec.Get("shareProcessNamespace").Bool()
	if b.spec.SharePID && b.spec.HostPID {
		podSpec.Get("shareProcessNamespace").Errorf("cannot be true together with hostPID")
	}
	podSpec.Get("podNetwork").SupportedEnum("every pod can reach the VM's network", []string{"Default"}, "Isolated")
	if hostUsers := podSpec.Get("hostUsers"); hostUsers.IsSet() && !hostUsers.Bool() {
		hostUsers.Errorf("false is not supported: Berth creates no user namespace")
	}
	if class := podSpec.Get("runtimeClassName"); !slices.Contains([]string{"", "runc", "crun"}, class.Text()) {
		class.Errorf("%s is not supported: Berth runs containers with crun or runc, and finds GPUs through CDI", yamlnode.Quote(class.Text()))
	}
}

// applyTokenMount applies automountServiceAccountToken. The token that a pod can get here is the VM's, from the metadata
// server. Call it after the containers are parsed, because an artifact selects the host's network.
func (b *specBuilder) applyTokenMount(automount yamlnode.Value) {
	if account, ok := b.serviceAccounts[b.serviceAccount]; ok {
		automount = automount.Or(account.Peek("automountServiceAccountToken"))
	}
	switch {
	case !automount.IsSet() || automount.Bool():
	case b.spec.HostNetwork:
		automount.Warnf("false has no effect on the host's network: the pod can get the VM's token from the metadata server")
	default:
		b.spec.BlockMetadata = true
	}
}

// validateOS rejects a Windows pod that has an image. An artifact can run on Windows.
func (b *specBuilder) validateOS(value yamlnode.Value) {
	nameField := value.Object(osSchema).Get("name")
	hasImage := slices.ContainsFunc(b.spec.Containers, func(container pod.Container) bool { return container.Image != "" })
	if nameField.Enum("linux", "windows") == "windows" && hasImage {
		nameField.Errorf("not supported: Berth runs no Windows container; use an artifact")
	}
}

// ignoredAnnotations are the prefixes of annotations with which a cluster or Podman would isolate or limit a pod.
var ignoredAnnotations = []struct{ prefix, message string }{
	{"seccomp.security.alpha.kubernetes.io/", "use securityContext.seccompProfile"},
	{"container.seccomp.security.alpha.kubernetes.io/", "use securityContext.seccompProfile"},
	{"kubernetes.io/ingress-bandwidth", "Berth limits no bandwidth"},
	{"kubernetes.io/egress-bandwidth", "Berth limits no bandwidth"},
	{"k8s.v1.cni.cncf.io/networks", "a pod has one network"},
	{"io.kubernetes.cri-o.userns-mode", "Berth creates no user namespace"},
	{"io.podman.annotations.userns", "Berth creates no user namespace"},
	{"io.podman.annotations.pids-limit", "each pod has the default pids limit"},
	{"io.podman.annotations.seccomp", "use securityContext.seccompProfile"},
	{"io.podman.annotations.ulimit", "use the annotation " + podfield.AnnotationUlimits},
}

// applyRuntimeAnnotations handles the annotations that Kubernetes or its container runtimes interpret.
func (b *specBuilder) applyRuntimeAnnotations(annotations []yamlnode.Entry) {
	for _, entry := range annotations {
		for _, ignored := range ignoredAnnotations {
			if strings.HasPrefix(entry.Key, ignored.prefix) {
				entry.Warnf("ignored: %s", ignored.message)
			}
		}
		switch {
		case strings.HasPrefix(entry.Key, appArmorAnnotationPrefix):
			b.validateAppArmorTarget(entry)
		case strings.HasPrefix(entry.Key, "cdi.k8s.io/"):
			for deviceName := range strings.SplitSeq(entry.Text(), ",") {
				for i := range b.spec.Containers {
					if container := &b.spec.Containers[i]; container.Artifact == nil {
						podfield.AddDevice(entry.Value, container, strings.TrimSpace(deviceName))
					}
				}
			}
		}
	}
}
