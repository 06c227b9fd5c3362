package manifest

import (
	"strings"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
)

func buildPod(container, spec string) string {
	return "kind: Pod\nspec: {containers: [{name: a, image: app, " + container + "}], " + spec + "}\n"
}

func buildController(kind, fields, spec string) string {
	return "kind: " + kind + "\nspec: {template: {spec: {containers: [{name: a, image: app}], " + spec + "}}, " + fields + "}\n"
}

func TestKubernetes_ReportsAllErrors(t *testing.T) {
	got := requireRejected(t, podKey, `kind: Pod
spec:
  hostNetwrok: true
  containers:
  - name: a
    image: app
    env: A=b
    ports:
    - containerPort: 70000
    livenessProbe:
      httpget: {port: 80}
  hostUsers: false
  volumes:
  - name: v
    nfs: {server: s}
`)
	testutil.AssertDeepEqual(t, strings.Split(got, "\n"), []string{
		"line 3: spec.hostNetwrok: unknown field; did you mean hostNetwork?",
		"line 7: spec.containers[0].env: must be a list, not a scalar",
		`line 9: spec.containers[0].ports[0].containerPort: must be an integer from 1 to 65535, not "70000"`,
		"line 11: spec.containers[0].livenessProbe.httpget: unknown field; did you mean httpGet?",
		"line 12: spec.hostUsers: false is not supported: Berth creates no user namespace",
		"line 15: spec.volumes[0].nfs: not supported: mount it on the VM and use hostPath",
	})
}

func TestKubernetes_InvalidContainers(t *testing.T) {
	for fields, expected := range map[string]string{
		"tty: true, tty: true":                      "duplicates the key",
		"image_pull_policy: Never":                  "did you mean imagePullPolicy?",
		"artifact: {url: /a.zip}":                   "both image and artifact",
		"env: [{name: A=b}]":                        "valid variable name",
		"env: [{name: A, value: b, valueFrom: {}}]": "both value and valueFrom",
		"envFrom: [{configMapRef: {name: c}}]":      `no ConfigMap is named "c"`,

		"env: [{name: A, valueFrom: {fieldRef: {fieldPath: status.podIp}}}]":    "did you mean status.podIP?",
		"env: [{name: A, valueFrom: {fieldRef: {fieldPath: metadata.labels}}}]": "needs a key",
		"env: [{name: A, valueFrom: {secretKeyRef: {name: s}}}]":                "key: is required",

		"ports: [{containerPort: 1, protocol: SCTP}]":                                                 "SCTP is not supported",
		"ports: [{containerPort: 1, hostPort: 8}, {containerPort: 2, hostPort: 8, hostIP: 10.0.0.1}]": "already published",
		"ports: [{containerPort: 1, name: p}, {containerPort: 2, name: p}]":                           "another port",

		"resources: {limits: {memory: 512m}}":                                          "m means thousandths",
		"resources: {limits: {memory: 512MB}}":                                         "not a quantity",
		"resources: {limits: {cpu: -1}}":                                               "not a quantity",
		"resources: {limits: {cpu: 9e99}}":                                             "too large",
		"resources: {limits: {cpus: 1}}":                                               "did you mean cpu?",
		"resources: {limits: {cpu: 1}, requests: {cpu: 2}}":                            "exceeds the limit",
		"resources: {limits: {hugepages-2Mi: 1Gi}}":                                    "huge pages",
		"resources: {limits: {example.com/dongle: 1}}":                                 "CDI name",
		"resources: {requests: {nvidia.com/gpu: 1}}":                                   "under limits",
		"securityContext: {runAsUser: 1x}":                                             "an integer",
		"securityContext: {runAsUser: 0, runAsNonRoot: true}":                          "runAsNonRoot forbids",
		"securityContext: {procMount: Unmasked}":                                       "not supported",
		"securityContext: {capabilities: {drop: [NET_RAWW]}}":                          "did you mean NET_RAW?",
		"securityContext: {seLinuxOptions: {type: t}}":                                 "SELinux",
		"securityContext: {privileged: true, allowPrivilegeEscalation: false}":         "cannot be false",
		"securityContext: {seccompProfile: {type: Localhost, localhostProfile: ../p}}": `no ".."`,

		"readinessProbe: {tcpSocket: {port: web}}":                                                 `no port named "web"`,
		"readinessProbe: {periodSeconds: 1}":                                                       "needs one of exec",
		"readinessProbe: {exec: {command: []}}":                                                    "command: is required",
		"readinessProbe: {grpc: {port: 1, mode: TLS}}":                                             "TLS is not supported",
		"livenessProbe: {tcpSocket: {port: 1}, successThreshold: 2}":                               "must be 1",
		`startupProbe: {httpGet: {port: 1, httpHeaders: [{name: A, value: "b\r\nC: d"}]}}`:         "line break",
		"lifecycle: {stopSignal: QUIT}":                                                            "not a signal",
		"volumeMounts: [{name: w, mountPath: /v}]":                                                 `no volume is named "w"`,
		"volumeMounts: [{name: v, mountPath: /v, subPath: a/../..}]":                               `no ".."`,
		"volumeMounts: [{name: v, mountPath: /v, mountPropagation: Bidirectional}]":                "not supported",
		"volumeMounts: [{name: v, mountPath: /v, recursiveReadOnly: Enabled}]":                     "needs readOnly",
		"env: [{name: A, value: ..}], volumeMounts: [{name: v, mountPath: /v, subPathExpr: $(A)}]": "expands to",
	} {
		t.Run(fields, func(t *testing.T) {
			requireRejected(t, podKey, buildPod(fields, "volumes: [{name: v, emptyDir: {}}]"), expected)
		})
	}
}

func TestKubernetes_InvalidPods(t *testing.T) {
	buildArtifactPod := func(fields string) string {
		return "kind: Pod\nspec: {volumes: [{name: v}], containers: [{name: a, " + fields + "}]}"
	}
	const validArtifact = "artifact: {url: /a.zip}, command: [a], "
	const config = "kind: ConfigMap\nmetadata: {name: c}\ndata: {a: b}\n---\n"
	for text, expected := range map[string]string{
		buildPod("", "hostUsers: false"):                                                               "user namespace",
		buildPod("", "runtimeClassName: gvisor"):                                                       "gvisor",
		buildPod("", "dnsPolicy: None"):                                                                "nameservers: is required",
		buildPod("", `hostAliases: [{ip: 10.0.0.1, hostnames: ["a\n1.1.1.1 b"]}]`):                     "not a host name",
		buildPod("", "hostAliases: [{ip: db}]"):                                                        "not an IP address",
		buildPod("", "initContainers: [{name: a, image: app}]"):                                        "another container",
		buildPod("", "initContainers: [{name: ../i, image: app}]"):                                     "is not a valid name",
		buildPod("", "initContainers: [{name: i, image: app, lifecycle: {stopSignal: SIGINT}}]"):       "only as a sidecar",
		buildPod("", "securityContext: {sysctls: [{name: vm.swappiness, value: 1}]}"):                  "whole VM",
		buildPod("", "hostNetwork: true, securityContext: {sysctls: [{name: net.a, value: 1}]}"):       "whole VM",
		buildPod("ports: [{containerPort: 1, hostPort: 2}]", "hostNetwork: true"):                      "must equal containerPort",
		buildPod("", "volumes: [{name: v, hostPath: {path: data}}]"):                                   "absolute",
		buildPod("", "volumes: [{name: v, hostPath: }]"):                                               "needs one of",
		buildPod("", "volumes: [{name: v}, {name: v}]"):                                                "another volume",
		buildPod("", "volumes: [{name: v, secret: {secretName: s, defaultMode: 644}}]"):                "leading zero",
		buildPod("", "volumes: [{name: v, secret: {secretName: s, items: [{key: k, path: /k}]}}]"):     "relative",
		buildPod("", "volumes: [{name: v, projected: {sources: [{serviceAccountToken: {path: t}}]}}]"): "only a cluster",

		config + buildPod("env: [{name: A, valueFrom: {configMapKeyRef: {name: c, key: z}}}]", ""): `has no key "z"`,
		config + buildPod("", "volumes: [{name: v, configMap: {name: c, items: "+
			"[{key: a, path: p}, {key: a, path: p/q}]}}]"): "both a file and a directory",
		config + config + buildPod("", ""):                                      "another ConfigMap",
		strings.Replace(config, "a: b", "../a: b", 1) + buildPod("", ""):        "not a ConfigMap key",
		strings.Replace(config, "ConfigMap", "Configmap", 1) + buildPod("", ""): "did you mean ConfigMap?",
		config: "nothing to run",
		buildPod("", "") + "---\n" + buildPod("", ""): "a second workload",
		buildPod("", "") + "---\nkind: NetworkPolicy": "firewall",
		"Kind: Pod":       "did you mean kind?",
		"kind: Pod":       "spec: is required",
		"just some words": "the document must be a map",
		"kind: Pod\nspec: {containers: [{image: {{ .x }}}]}":            "must be a scalar",
		buildController("CronJob", "", ""):                              "spec.schedule: is required",
		buildController("Deployment", "replicas: 0", ""):                "berth stop",
		buildController("DaemonSet", "", "restartPolicy: Never"):        "must be Always",
		buildController("Job", "", ""):                                  "OnFailure or Never",
		buildController("Job", "suspend: true", "restartPolicy: Never"): "berth stop",

		"kind: Pod\nspec: {securityContext: {sysctls: [{name: net.a, value: 1}]}, " +
			"containers: [{name: a, " + validArtifact + "}]}": "other than the VM's",

		buildArtifactPod("artifact: {url: /a.zip}"):                                         "command: is required",
		buildArtifactPod("artifact: {url: 'ftp://h/a.zip'}, command: [a]"):                  "https, http, gs or file",
		buildArtifactPod("artifact: {url: /a.zip, sha256: abc}, command: [a]"):              "64 hex digits",
		buildArtifactPod(validArtifact + "volumeMounts: [{name: v, mountPath: /v}]"):        "cannot have mounts",
		buildArtifactPod(validArtifact + "securityContext: {readOnlyRootFilesystem: true}"): "cannot have readOnlyRootFilesystem",
		buildArtifactPod(validArtifact + "tty: true"):                                       "cannot have a terminal",
		buildArtifactPod(validArtifact + "envFrom: [{secretRef: {name: a.b}}]"):             `secretRef.name: secret "a.b": write NAME`,
		buildArtifactPod(validArtifact + "ports: [{containerPort: 1, hostPort: 2}]"):        "must equal containerPort",
	} {
		requireRejected(t, podKey, text, expected)
	}
}

func TestKubernetes_SecretDataIsNeverQuoted(t *testing.T) {
	for body, expected := range map[string]string{
		"stringData: {password: hunter2}":              "Secret Manager",
		"data: {password: hunter2, password: hunter2}": "Secret Manager",
		"stringdata: {hunter2: [hunter2]}":             "Secret Manager",
		"stringData: hunter2":                          "Secret Manager",
		"stringData:\n  password: *hunter2":            "line 6: an alias refers to an undefined anchor",
		"stringData:\n  password: @hunter2":            "not valid YAML",
	} {
		if got := requireRejected(t, podKey, buildPod("", "")+"---\nkind: Secret\n"+body, expected); strings.Contains(got, "hunter2") {
			t.Errorf("error %q contains the secret", got)
		}
	}
}

func TestKubernetes_ClusterOnlyFieldsHaveNoEffect(t *testing.T) {
	expected := requireAccepted(t, podKey, buildPod("", "")).Spec
	for text, warning := range map[string]string{
		buildPod("imagePullPolicy: Always, resources: {}, restartPolicy: Always, securityContext: {privileged: false}",
			"restartPolicy: Always, terminationGracePeriodSeconds: 30, dnsPolicy: ClusterFirst, volumes: [], resources: {}"): "",
		buildPod("stdinOnce: true", "tolerations: [{operator: Exists}], enableServiceLinks: true, affinity: {}"): "",
		buildPod("lifecycle: {preStop: {sleep: {seconds: 0}}}", ""):                                              "",
		buildPod("", "affinity: {nodeAffinity: {}}"):                                                             "affinity: ignored",
		buildPod("", "serviceAccountName: web"):                                                                  "VM's own identity",

		buildPod("resources: {limits: {ephemeral-storage: 1Gi}}", ""):        "ephemeral-storage: ignored",
		buildPod("envFrom: [{configMapRef: {name: c, optional: true}}]", ""): "",
		buildPod("volumeMounts: [{name: kube-api-access-x1, mountPath: /sa}]",
			"volumes: [{name: kube-api-access-x1, projected: {sources: [{serviceAccountToken: {path: t}}]}}]"): "only a cluster has an API",
		"---\n# none\n---\nkind: Service\nspec: {ports: [{port: 80}]}\n---\n" + buildPod("", "") + "---\n": "the Service is ignored",
		buildPod("", "") + "---\nkind: Ingress\nspec: {}":                                                  "Ingress",
		buildPod("", "") + "---\nkind: Secret\ndata: {}":                                                   "Secret Manager",
		buildController("DaemonSet", "selector: {}, updateStrategy: {type: OnDelete}", ""):                 "OnDelete is ignored",
		buildController("Deployment", "replicas: 3, strategy: {rollingUpdate: {maxSurge: 1}}", ""):         "replicas",
	} {
		result := requireAccepted(t, podKey, text)
		testutil.AssertDeepEqual(t, result.Spec, expected)
		testutil.AssertDeepEqual(t, result.Warnings != nil, warning != "")
		assertWarnings(t, result, warning)
	}
}

func TestKubernetes_Jobs(t *testing.T) {
	type outcome struct {
		Job      bool
		Restarts *int
	}
	for text, expected := range map[string]outcome{
		buildPod("", "restartPolicy: Never"):                                  {Job: true},
		buildPod("", "restartPolicy: OnFailure"):                              {},
		buildController("Job", "backoffLimit: 4", "restartPolicy: Never"):     {Job: true},
		buildController("Job", "", "restartPolicy: OnFailure"):                {true, new(6)},
		buildController("Job", "backoffLimit: 0", "restartPolicy: OnFailure"): {true, new(0)},
	} {
		spec := requireAccepted(t, podKey, text).Spec
		testutil.AssertDeepEqual(t, outcome{spec.Job, spec.MaxRestarts}, expected)
	}
}

func TestKubernetes_AnnotationOverridesStrategy(t *testing.T) {
	text := "metadata: {annotations: {berth/update: overlap}}\n" + buildController("Deployment", "strategy: {type: Recreate}", "")
	testutil.AssertDeepEqual(t, requireAccepted(t, podKey, text).Spec.Policy.UpdateMode, pod.UpdateOverlap)
}

func TestKubernetes_ExplicitKeysOverrideMergedKeys(t *testing.T) {
	spec := requireAccepted(t, podKey, buildPod("args: [own], <<: {args: [merged]}", "")).Spec
	testutil.AssertDeepEqual(t, spec.Containers[0].Args, []string{"own"})
}

func TestKubernetes_VolumeDefaultsToEmptyDir(t *testing.T) {
	testutil.AssertDeepEqual(t, requireAccepted(t, podKey, buildPod("", "volumes: [{name: v}, {name: w, emptyDir: }]")).Spec.Volumes,
		[]pod.Volume{{Name: "v", EmptyDir: &pod.EmptyDir{}}, {Name: "w", EmptyDir: &pod.EmptyDir{}}})
}

func TestKubernetes_CDIAnnotation(t *testing.T) {
	const metadata = "metadata: {annotations: {cdi.k8s.io/gpus: 'nvidia.com/gpu=0, nvidia.com/gpu=3'}}"
	spec := requireAccepted(t, podKey, buildPod("", "")+metadata).Spec
	testutil.AssertDeepEqual(t, spec.Containers[0].Devices, []string{"nvidia.com/gpu=0", "nvidia.com/gpu=3"})
}

func TestKubernetes_Quantities(t *testing.T) {
	for text, expected := range map[string][2]int64{
		"1": {1000, 1}, "0.1": {100, 1}, ".5": {500, 1}, "100m": {100, 1}, "1u": {1, 1}, "+2.": {2000, 2}, "1e3": {1e6, 1000},
		"1k": {1e6, 1000}, "1Ki": {1024e3, 1024}, "1.5Gi": {3 << 29 * 1000, 3 << 29}, "129M": {129e9, 129e6},
		"12E-1": {1200, 2}, "010": {1e4, 10},
	} {
		spec := requireAccepted(t, podKey, buildPod("resources: {requests: {cpu: "+text+", memory: "+text+"}}", "")).Spec
		resources := spec.Containers[0].Resources
		testutil.AssertDeepEqual(t, [2]int64{resources.CPURequest, resources.MemoryRequest}, expected)
	}
}

func TestKubernetes_HelmTestPodIsIgnored(t *testing.T) {
	const chart = `{kind: Pod, metadata: {name: shop}, spec: {containers: [{name: web, image: nginx}]}}
---
{kind: Pod, metadata: {name: shop-test, annotations: {helm.sh/hook: test}}, spec: {containers: [{name: wget, image: busybox}]}}`
	key := InferKey(chart)
	result, err := Parse(key, chart)
	if err != nil || key != "berth-pod-shop" || result.Spec.Containers[0].Name != "web" || len(result.Warnings) != 1 {
		t.Errorf("got key %s, %+v, %v", key, result, err)
	}
}
