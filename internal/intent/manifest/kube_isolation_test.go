package manifest

import (
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
)

const (
	appArmorAnnotation = "metadata: {annotations: {container.apparmor.security.beta.kubernetes.io/"
	artifactPodPrefix  = "kind: Pod\nspec: {containers: [{name: a, artifact: {url: /a.zip}, command: [a], "
)

func TestKubernetes_ExplicitDefaultsKeepTheSpecHash(t *testing.T) {
	expected := requireAccepted(t, podKey, buildPod("", ""))
	result := requireAccepted(t, podKey, buildPod(
		"terminationMessagePath: /dev/termination-log, terminationMessagePolicy: File, hostCgroupNamespace: false, "+
			"securityContext: {appArmorProfile: {type: RuntimeDefault}, cgroupOptions: {mountMode: ReadOnly}}",
		"automountServiceAccountToken: true, shareProcessNamespace: false, resources: {limits: {}}, podNetwork: Default, os: {name: linux}, "+
			"setHostnameAsFQDN: false, priority: 0, securityContext: {supplementalGroupsPolicy: Merge}"))
	testutil.AssertDeepEqual(t, result, expected)
	testutil.AssertEqual(t, "spec hash", result.Spec.Hash(), expected.Spec.Hash())
}

func TestKubernetes_AutomountServiceAccountToken(t *testing.T) {
	const account = "---\nkind: ServiceAccount\nmetadata: {name: web}\nautomountServiceAccountToken: false\n"
	for text, expected := range map[string]bool{
		buildPod("", "automountServiceAccountToken: false"):                                   true,
		buildPod("", "automountServiceAccountToken: false, hostNetwork: true"):                false,
		buildPod("", "serviceAccountName: web") + account:                                     true,
		buildPod("", "serviceAccountName: web, automountServiceAccountToken: true") + account: false,
		buildPod("", "") + account:                                                            false,
	} {
		testutil.AssertEqual(t, text, requireAccepted(t, podKey, text).Spec.BlockMetadata, expected)
	}
}

func TestKubernetes_AccountNames(t *testing.T) {
	text := buildPod("securityContext: {runAsUser: www-data}", "securityContext: {runAsUser: 5, runAsGroup: g}")
	spec := requireAccepted(t, podKey, text).Spec
	testutil.AssertDeepEqual(t, spec.Containers[0].Security, pod.Security{UserName: "www-data", GroupName: "g"})
	spec = requireAccepted(t, podKey, buildPod("securityContext: {runAsUser: null, runAsGroup: null}", "")).Spec
	testutil.AssertDeepEqual(t, spec.Containers[0].Security, pod.Security{})
	requireRejected(t, podKey, buildPod("securityContext: {runAsUser: root, runAsNonRoot: true}", ""), "runAsNonRoot forbids")
	requireRejected(t, podKey, artifactPodPrefix+"securityContext: {runAsGroup: g}}]}", "an integer")
}

func TestKubernetes_AppArmorPrecedence(t *testing.T) {
	const podProfile = "securityContext: {appArmorProfile: {type: Localhost, localhostProfile: from-pod}}"
	for text, expected := range map[string]string{
		buildPod("", podProfile): "from-pod",
		buildPod("securityContext: {appArmorProfile: {type: RuntimeDefault}}", podProfile): "",
		buildPod("securityContext: {appArmorProfile: {type: Unconfined}}", podProfile):     pod.AppArmorUnconfined,
		buildPod("", podProfile) + appArmorAnnotation + "a: localhost/annotated}}":         "annotated",
		buildPod("", podProfile) + appArmorAnnotation + "a: runtime/default}}":             "",
		buildPod("", "") + appArmorAnnotation + "a: unconfined}}":                          pod.AppArmorUnconfined,
		artifactPodPrefix + "securityContext: {appArmorProfile: {type: Unconfined}}}]}":    "",
	} {
		testutil.AssertEqual(t, text, requireAccepted(t, podKey, text).Spec.Containers[0].Security.AppArmorProfile, expected)
	}
}

func TestKubernetes_PodResourceDefaults(t *testing.T) {
	const (
		limit   = "resources: {limits: {cpu: 2}}"
		request = "resources: {requests: {cpu: 100m}}"
		inits   = ", initContainers: [{name: s, image: app, restartPolicy: Always, " + request + "}, " +
			"{name: i, image: app, resources: {requests: {cpu: 1}}}]"
	)
	for text, expected := range map[string]pod.Resources{
		buildPod(request, ""):                                  {},
		buildPod("", limit):                                    {CPULimit: 2000, CPURequest: 2000},
		buildPod(request, limit):                               {CPULimit: 2000, CPURequest: 100},
		buildPod(request, limit+inits):                         {CPULimit: 2000, CPURequest: 1100},
		buildPod(request, "resources: {requests: {cpu: 1}}"):   {CPURequest: 1000},
		buildPod(request, "resources: {limits: {memory: 1G}}"): {MemoryLimit: 1e9, MemoryRequest: 1e9},
	} {
		testutil.AssertEqual(t, text, requireAccepted(t, podKey, text).Spec.Resources, expected)
	}
}

func TestKubernetes_NoSurgeMeansRecreate(t *testing.T) {
	for text, expected := range map[string]pod.UpdateMode{
		buildController("Deployment", "strategy: {rollingUpdate: {maxSurge: 0}}", ""):       pod.UpdateRecreate,
		buildController("DaemonSet", "updateStrategy: {rollingUpdate: {maxSurge: 0%}}", ""): pod.UpdateRecreate,
		buildController("Deployment", "strategy: {rollingUpdate: {maxSurge: 25%}}", ""):     pod.UpdateAuto,
		buildController("ReplicaSet", "replicas: 1, selector: {}", ""):                      pod.UpdateAuto,
		buildController("ReplicationController", "", ""):                                    pod.UpdateAuto,
	} {
		testutil.AssertEqual(t, text, requireAccepted(t, podKey, text).Spec.Policy.UpdateMode, expected)
	}
}

func TestKubernetes_UnhonoredFieldsWarn(t *testing.T) {
	for _, test := range []struct{ text, expected string }{
		{buildPod("", "automountServiceAccountToken: false, hostNetwork: true"), "can get the VM's token"},
		{artifactPodPrefix + "}], automountServiceAccountToken: false}", "can get the VM's token"},
		{artifactPodPrefix + "terminationMessagePath: /t}]}", "no termination message"},
		{artifactPodPrefix + "terminationMessagePolicy: FallbackToLogsOnError}]}", "no termination message"},
		{buildPod("ports: [{containerPort: 1, hostIP: 127.0.0.1}]", "hostNetwork: true"), "does not restrict the port"},
		{buildPod("", "priorityClassName: system-node-critical"), "priorityClassName: ignored"},
		{buildPod("", "setHostnameAsFQDN: true"), "hostnameOverride"},
		{buildPod("", "") + "metadata: {annotations: {kubernetes.io/egress-bandwidth: 1M}}", "no bandwidth"},
		{buildPod("", "") + "metadata: {annotations: {seccomp.security.alpha.kubernetes.io/pod: localhost/p}}", "seccompProfile"},
		{buildPod("", "") + appArmorAnnotation + "b: unconfined}}", `no container is named "b"`},
		{buildPod("volumeMounts: [{name: v, mountPath: /v, recursiveReadOnly: IfPossible}]", "volumes: [{name: v}]"), "needs readOnly"},
	} {
		assertWarnings(t, requireAccepted(t, podKey, test.text), test.expected)
	}
}

func TestKubernetes_UnhonoredFieldsAreRejected(t *testing.T) {
	const podLimit = "resources: {limits: {memory: 64Mi}}"
	for _, test := range []struct{ text, expected string }{
		{buildPod("", "shareProcessNamespace: true, hostPID: true"), "together with hostPID"},
		{buildPod("", "podNetwork: Isolated"), "Isolated is not supported"},
		{buildPod("", "os: {name: windows}"), "no Windows container"},
		{buildPod("", "") + "---\nkind: CiliumNetworkPolicy", "firewall"},
		{buildPod("ports: [{containerPort: 1, hostPort: 8, hostIP: '::'}, {containerPort: 2, hostPort: 8, hostIP: 10.0.0.1}]", ""), "already"},
		{buildPod("hostCgroupNamespace: true", ""), "true is not supported"},
		{buildPod("securityContext: {cgroupOptions: {mountMode: ReadWrite}}", ""), "privileged"},
		{buildPod("securityContext: {seccompProfile: {type: OCI, oci: {ref: a}}}", ""), "type Localhost"},
		{buildPod("securityContext: {appArmorProfile: {type: Localhost}}", ""), "localhostProfile: is required"},
		{buildPod(`securityContext: {appArmorProfile: {type: Localhost, localhostProfile: "a\nb"}}`, ""), "not the name of"},
		{buildPod("securityContext: {appArmorProfile: {type: Unconfined}}", "") + appArmorAnnotation + "a: runtime/default}}", "differs"},
		{buildPod("", "") + appArmorAnnotation + "b: localhost/p}}", `no container is named "b"`},
		{buildPod("", "") + appArmorAnnotation + "a: default}}", "localhost/PROFILE"},
		{buildPod("terminationMessagePath: /", ""), "the container's root"},
		{buildPod("readinessProbe: {tcpSocket: {port: 1}, terminationGracePeriodSeconds: 1}", ""), "stops no container"},
		{buildPod("livenessProbe: {tcpSocket: {port: 1}, terminationGracePeriodSeconds: 0}", ""), "from 1 to"},
		{buildPod("resources: {limits: {memory: 65Mi}}", podLimit), "exceeds the limit of the pod"},
		{buildPod("resources: {requests: {memory: 65Mi}}", podLimit), "less than the containers request"},
		{buildPod("", "resources: {limits: {nvidia.com/gpu: 1}}"), "only cpu and memory"},
		{artifactPodPrefix + "}], shareProcessNamespace: true}", "PID namespace"},
		{artifactPodPrefix + "securityContext: {appArmorProfile: {type: RuntimeDefault}}}]}", "an AppArmor profile"},
		{artifactPodPrefix + "}], securityContext: {runAsUser: web, supplementalGroupsPolicy: Strict}}", "Strict with a named user"},
		{
			buildPod("volumeMounts: [{name: v, mountPath: /v, readOnly: true, recursiveReadOnly: Enabled, mountPropagation: HostToContainer}]",
				"volumes: [{name: v}]"),
			"mounts later is writable",
		},
	} {
		requireRejected(t, podKey, test.text, test.expected)
	}
}
