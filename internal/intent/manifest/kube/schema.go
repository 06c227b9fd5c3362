package kube

import "berth/internal/intent/manifest/yamlnode"

const (
	clusterOnlyMessage = "only a cluster can use it"
	seccompFileMessage = "put the profile on the VM and use the type Localhost"
)

// The schemas list every field of the supported documents, as of Kubernetes 1.38.
var (
	listSchema = &yamlnode.Schema{
		Name:    "List",
		Fields:  []string{"apiVersion", "kind", "items"},
		Ignored: []string{"metadata"},
	}
	workloadSchema = &yamlnode.Schema{
		Name:    "Pod, controller, Service, PersistentVolumeClaim",
		Fields:  []string{"apiVersion", "kind", "metadata", "spec"},
		Ignored: []string{"status"},
	}
	metadataSchema = &yamlnode.Schema{
		Name:   "metadata",
		Fields: []string{"name", "namespace", "labels", "annotations"},
		Ignored: []string{
			"generateName", "selfLink", "uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp",
			"deletionGracePeriodSeconds", "ownerReferences", "finalizers", "managedFields", "clusterName",
		},
	}
	configMapSchema = &yamlnode.Schema{
		Name:    "ConfigMap",
		Fields:  []string{"apiVersion", "kind", "metadata", "data", "binaryData"},
		Ignored: []string{"immutable"},
	}

	deploymentSchema = &yamlnode.Schema{
		Name:    "Deployment spec",
		Fields:  []string{"template", "replicas", "strategy", "paused", "minReadySeconds"},
		Ignored: []string{"selector", "revisionHistoryLimit", "rollbackTo", "scheduling"},
		Warned:  yamlnode.FieldGroup{Fields: []string{"progressDeadlineSeconds"}, Message: clusterOnlyMessage},
	}
	strategySchema      = &yamlnode.Schema{Name: "strategy, updateStrategy", Fields: []string{"type", "rollingUpdate"}}
	rollingUpdateSchema = &yamlnode.Schema{
		Name:    "rollingUpdate",
		Fields:  []string{"maxSurge", "partition"},
		Ignored: []string{"maxUnavailable"},
	}
	replicaSetSchema = &yamlnode.Schema{
		Name:    "ReplicaSet spec, ReplicationController spec",
		Fields:  []string{"template", "replicas", "minReadySeconds"},
		Ignored: []string{"selector"},
	}
	statefulSetSchema = &yamlnode.Schema{
		Name: "StatefulSet spec",
		Fields: []string{
			"template", "replicas", "ordinals", "volumeClaimTemplates", "persistentVolumeClaimRetentionPolicy", "updateStrategy",
			"minReadySeconds", "serviceName",
		},
		Ignored: []string{"selector", "podManagementPolicy", "revisionHistoryLimit"},
	}
	ordinalsSchema  = &yamlnode.Schema{Name: "ordinals", Fields: []string{"start"}}
	retentionSchema = &yamlnode.Schema{
		Name:    "persistentVolumeClaimRetentionPolicy",
		Fields:  []string{"whenDeleted"},
		Ignored: []string{"whenScaled"},
	}
	claimSpecSchema = &yamlnode.Schema{
		Name:   "PersistentVolumeClaim spec",
		Fields: []string{"accessModes", "resources", "volumeMode"},
		Warned: yamlnode.FieldGroup{Fields: []string{"storageClassName", "volumeAttributesClassName"}, Message: claimStorageMessage},
		Rejected: []yamlnode.FieldGroup{
			{Fields: []string{"volumeName", "selector", "dataSource", "dataSourceRef"}, Message: existingDataMessage},
		},
	}
	claimResourcesSchema = &yamlnode.Schema{
		Name:   "PersistentVolumeClaim resources",
		Fields: []string{"requests"},
		Warned: yamlnode.FieldGroup{Fields: []string{"limits"}, Message: claimStorageMessage},
	}
	daemonSetSchema = &yamlnode.Schema{
		Name:    "DaemonSet spec",
		Fields:  []string{"template", "updateStrategy", "minReadySeconds"},
		Ignored: []string{"selector", "revisionHistoryLimit", "templateGeneration"},
	}
	jobSchema = &yamlnode.Schema{
		Name: "Job spec",
		Fields: []string{
			"template", "backoffLimit", "activeDeadlineSeconds", "completions", "parallelism", "completionMode", "suspend",
		},
		Ignored: []string{
			"selector", "manualSelector", "ttlSecondsAfterFinished", "podReplacementPolicy", "managedBy", "scheduling",
		},
		Warned: yamlnode.FieldGroup{Fields: []string{"podFailurePolicy"}, Message: clusterOnlyMessage},
		Rejected: []yamlnode.FieldGroup{
			{
				Fields:  []string{"successPolicy", "backoffLimitPerIndex", "maxFailedIndexes"},
				Message: "a Job runs once on each VM, with no index",
			},
		},
	}
	cronJobSchema = &yamlnode.Schema{
		Name: "CronJob spec",
		Fields: []string{
			"schedule", "timeZone", "jobTemplate", "concurrencyPolicy", "startingDeadlineSeconds", "suspend", "successfulJobsHistoryLimit",
			"failedJobsHistoryLimit",
		},
	}
	templateSchema = &yamlnode.Schema{Name: "template, jobTemplate", Fields: []string{"metadata", "spec"}}

	serviceSchema = &yamlnode.Schema{
		Name:   "Service spec",
		Fields: []string{"selector", "ports", "type", "clusterIP"},
		Ignored: []string{
			"clusterIPs", "ipFamilies", "ipFamilyPolicy", "sessionAffinity", "sessionAffinityConfig", "internalTrafficPolicy",
			"externalTrafficPolicy", "trafficDistribution", "publishNotReadyAddresses", "externalName", "healthCheckNodePort",
			"allocateLoadBalancerNodePorts", "loadBalancerClass",
		},
		Warned: yamlnode.FieldGroup{Fields: []string{"externalIPs", "loadBalancerIP", "loadBalancerSourceRanges"}, Message: publishMessage},
	}
	servicePortSchema = &yamlnode.Schema{
		Name:    "Service port",
		Fields:  []string{"port", "targetPort", "protocol"},
		Ignored: []string{"name", "appProtocol"},
		Warned:  yamlnode.FieldGroup{Fields: []string{"nodePort"}, Message: publishMessage},
	}

	podSpecSchema = &yamlnode.Schema{
		Name: "Pod spec",
		Fields: []string{
			"containers", "initContainers", "volumes", "restartPolicy", "terminationGracePeriodSeconds", "activeDeadlineSeconds",
			"nodeSelector", "hostNetwork", "hostPID", "hostIPC", "hostname", "hostnameOverride", "hostAliases", "dnsPolicy",
			"dnsConfig", "securityContext", "imagePullSecrets", "serviceAccountName", "serviceAccount", "shareProcessNamespace",
			"hostUsers", "runtimeClassName", "resources", "automountServiceAccountToken", "podNetwork", "setHostnameAsFQDN", "os",
		},
		Ignored: []string{
			"enableServiceLinks", "schedulerName", "schedulingGroup", "priority",
			"preemptionPolicy", "tolerations", "topologySpreadConstraints", "overhead", "evictionResponders", "subdomain",
		},
		Warned: yamlnode.FieldGroup{
			Fields:  []string{"affinity", "nodeName", "readinessGates", "schedulingGates", "priorityClassName"},
			Message: clusterOnlyMessage,
		},
		Rejected: []yamlnode.FieldGroup{
			{Fields: []string{"ephemeralContainers"}, Message: "use berth debug to inspect a pod"},
			{Fields: []string{"resourceClaims"}, Message: "request a device by its CDI name under resources.limits"},
			{Fields: []string{"minReadySeconds"}, Message: "set it on a Deployment or DaemonSet, or use the annotation berth/min-ready"},
		},
	}
	osSchema         = &yamlnode.Schema{Name: "os", Fields: []string{"name"}}
	hostAliasSchema  = &yamlnode.Schema{Name: "hostAlias", Fields: []string{"ip", "hostnames"}}
	dnsConfigSchema  = &yamlnode.Schema{Name: "dnsConfig", Fields: []string{"nameservers", "searches", "options"}}
	nameValueSchema  = &yamlnode.Schema{Name: "dnsConfig option, sysctl, httpHeader", Fields: []string{"name", "value"}}
	pullSecretSchema = &yamlnode.Schema{Name: "imagePullSecret", Fields: []string{"name"}}

	containerSchema = &yamlnode.Schema{
		Name: "container",
		Fields: []string{
			"name", "image", "artifact", "imagePullPolicy", "command", "args", "workingDir", "env", "envFrom", "ports",
			"resources", "volumeMounts", "securityContext", "startupProbe", "readinessProbe", "livenessProbe", "lifecycle",
			"restartPolicy", "stdin", "tty", "terminationMessagePath", "terminationMessagePolicy", "hostCgroupNamespace",
		},
		Ignored: []string{"resizePolicy", "stdinOnce"},
		Rejected: []yamlnode.FieldGroup{
			{Fields: []string{"restartPolicyRules"}, Message: "use restartPolicy alone"},
			{Fields: []string{"volumeDevices"}, Message: "mount a hostPath of type BlockDevice"},
		},
	}
	artifactSchema = &yamlnode.Schema{Name: "artifact", Fields: []string{"url", "sha256"}}
	portSchema     = &yamlnode.Schema{
		Name:   "port",
		Fields: []string{"name", "containerPort", "hostPort", "hostIP", "protocol"},
	}
	resourcesSchema = &yamlnode.Schema{
		Name:   "resources",
		Fields: []string{"limits", "requests"},
		Rejected: []yamlnode.FieldGroup{
			{Fields: []string{"claims"}, Message: "request a device by its CDI name under resources.limits"},
		},
	}

	envSchema       = &yamlnode.Schema{Name: "env", Fields: []string{"name", "value", "valueFrom"}}
	valueFromSchema = &yamlnode.Schema{
		Name:   "valueFrom",
		Fields: []string{"fieldRef", "resourceFieldRef", "configMapKeyRef", "secretKeyRef"},
		Rejected: []yamlnode.FieldGroup{
			{Fields: []string{"fileKeyRef"}, Message: "have the container read the file"},
		},
	}
	envFromSchema     = &yamlnode.Schema{Name: "envFrom", Fields: []string{"prefix", "configMapRef", "secretRef"}}
	objectRefSchema   = &yamlnode.Schema{Name: "configMapRef, secretRef", Fields: []string{"name", "optional"}}
	keyRefSchema      = &yamlnode.Schema{Name: "configMapKeyRef, secretKeyRef", Fields: []string{"name", "key", "optional"}}
	fieldRefSchema    = &yamlnode.Schema{Name: "fieldRef", Fields: []string{"fieldPath"}, Ignored: []string{"apiVersion"}}
	resourceRefSchema = &yamlnode.Schema{Name: "resourceFieldRef", Fields: []string{"containerName", "resource", "divisor"}}

	probeSchema = &yamlnode.Schema{
		Name: "probe",
		Fields: []string{
			"exec", "httpGet", "tcpSocket", "grpc", "initialDelaySeconds", "periodSeconds", "timeoutSeconds", "successThreshold",
			"failureThreshold", "terminationGracePeriodSeconds",
		},
	}
	lifecycleSchema = &yamlnode.Schema{Name: "lifecycle", Fields: []string{"postStart", "preStop", "stopSignal"}}
	handlerSchema   = &yamlnode.Schema{
		Name:   "postStart, preStop",
		Fields: []string{"exec", "httpGet", "sleep"},
		Rejected: []yamlnode.FieldGroup{
			{Fields: []string{"tcpSocket"}, Message: "use exec, httpGet or sleep"},
		},
	}
	execSchema    = &yamlnode.Schema{Name: "exec", Fields: []string{"command"}}
	httpGetSchema = &yamlnode.Schema{
		Name:   "httpGet",
		Fields: []string{"path", "port", "host", "scheme", "httpHeaders", "protocol"},
	}
	tcpSocketSchema = &yamlnode.Schema{Name: "tcpSocket", Fields: []string{"port", "host"}}
	grpcSchema      = &yamlnode.Schema{Name: "grpc", Fields: []string{"port", "service", "mode"}}
	sleepSchema     = &yamlnode.Schema{Name: "sleep", Fields: []string{"seconds"}}

	podSecuritySchema = &yamlnode.Schema{
		Name: "Pod securityContext",
		Fields: []string{
			"runAsUser", "runAsGroup", "runAsNonRoot", "supplementalGroups", "supplementalGroupsPolicy", "fsGroup", "sysctls",
			"seccompProfile", "appArmorProfile",
		},
		Ignored:  []string{"fsGroupChangePolicy", "seLinuxChangePolicy"},
		Rejected: rejectedSecurityFields,
	}
	containerSecuritySchema = &yamlnode.Schema{
		Name: "container securityContext",
		Fields: []string{
			"runAsUser", "runAsGroup", "runAsNonRoot", "privileged", "capabilities", "readOnlyRootFilesystem",
			"allowPrivilegeEscalation", "procMount", "seccompProfile", "appArmorProfile", "cgroupOptions",
		},
		Rejected: rejectedSecurityFields,
	}
	rejectedSecurityFields = []yamlnode.FieldGroup{
		{Fields: []string{"seLinuxOptions"}, Message: "Berth sets no SELinux label"},
		{Fields: []string{"windowsOptions"}, Message: "Berth runs no Windows container"},
	}
	capabilitiesSchema  = &yamlnode.Schema{Name: "capabilities", Fields: []string{"add", "drop"}}
	cgroupOptionsSchema = &yamlnode.Schema{Name: "cgroupOptions", Fields: []string{"mountMode"}}
	profileSchema       = &yamlnode.Schema{
		Name:     "seccompProfile, appArmorProfile",
		Fields:   []string{"type", "localhostProfile"},
		Rejected: []yamlnode.FieldGroup{{Fields: []string{"oci"}, Message: seccompFileMessage}},
	}

	mountSchema = &yamlnode.Schema{
		Name:   "volumeMount",
		Fields: []string{"name", "mountPath", "readOnly", "subPath", "subPathExpr", "mountPropagation", "recursiveReadOnly"},
		Rejected: []yamlnode.FieldGroup{
			{Fields: []string{"bindMountOptions"}, Message: "set the options where the VM mounts the filesystem"},
		},
	}
	volumeSchema = &yamlnode.Schema{
		Name: "volume",
		Fields: []string{
			"name", "hostPath", "emptyDir", "gcePersistentDisk", "persistentVolumeClaim", "configMap", "secret", "downwardAPI", "projected",
		},
		Rejected: []yamlnode.FieldGroup{
			{Fields: []string{"ephemeral"}, Message: "use emptyDir"},
			{Fields: []string{"image", "gitRepo"}, Message: "fill an emptyDir from an init container"},
			{
				Fields: []string{
					"nfs", "csi", "iscsi", "fc", "rbd", "cephfs", "glusterfs", "cinder", "flexVolume", "flocker", "quobyte",
					"portworxVolume", "scaleIO", "storageos", "awsElasticBlockStore", "azureDisk", "azureFile", "vsphereVolume",
					"photonPersistentDisk",
				},
				Message: "mount it on the VM and use hostPath",
			},
		},
	}
	hostPathSchema = &yamlnode.Schema{Name: "hostPath", Fields: []string{"path", "type"}}
	claimRefSchema = &yamlnode.Schema{Name: "persistentVolumeClaim", Fields: []string{"claimName", "readOnly"}}
	emptyDirSchema = &yamlnode.Schema{
		Name:   "emptyDir",
		Fields: []string{"medium", "sizeLimit"},
		Rejected: []yamlnode.FieldGroup{
			{Fields: []string{"mode"}, Message: "set the mode from an init container"},
		},
	}
	diskSchema = &yamlnode.Schema{
		Name:   "gcePersistentDisk",
		Fields: []string{"pdName", "fsType", "partition", "readOnly"},
	}

	configMapVolumeSchema = &yamlnode.Schema{
		Name:     "configMap volume",
		Fields:   []string{"name", "items", "optional", "defaultMode"},
		Rejected: rejectedDefaultUserField,
	}
	secretVolumeSchema = &yamlnode.Schema{
		Name:     "secret volume",
		Fields:   []string{"secretName", "items", "optional", "defaultMode"},
		Rejected: rejectedDefaultUserField,
	}
	downwardVolumeSchema = &yamlnode.Schema{
		Name:     "downwardAPI volume",
		Fields:   []string{"items", "defaultMode"},
		Rejected: rejectedDefaultUserField,
	}
	projectedSchema = &yamlnode.Schema{
		Name:     "projected volume",
		Fields:   []string{"sources", "defaultMode"},
		Rejected: rejectedDefaultUserField,
	}
	projectionSchema = &yamlnode.Schema{
		Name:   "projected source",
		Fields: []string{"configMap", "secret", "downwardAPI"},
		Rejected: []yamlnode.FieldGroup{
			{
				Fields:  []string{"serviceAccountToken", "clusterTrustBundle", "podCertificate"},
				Message: "only a cluster can issue it; the VM's own identity comes from the metadata server",
			},
		},
	}
	keyProjectionSchema = &yamlnode.Schema{
		Name:   "projected configMap, projected secret",
		Fields: []string{"name", "items", "optional"},
	}
	downwardProjectionSchema = &yamlnode.Schema{Name: "projected downwardAPI", Fields: []string{"items"}}
	keyItemSchema            = &yamlnode.Schema{
		Name:     "configMap item, secret item",
		Fields:   []string{"key", "path", "mode"},
		Rejected: rejectedUserField,
	}
	downwardItemSchema = &yamlnode.Schema{
		Name:     "downwardAPI item",
		Fields:   []string{"path", "fieldRef", "resourceFieldRef", "mode"},
		Rejected: rejectedUserField,
	}
	rejectedDefaultUserField = []yamlnode.FieldGroup{
		{Fields: []string{"defaultUser"}, Message: "give access with fsGroup and the mode"},
	}
	rejectedUserField = []yamlnode.FieldGroup{
		{Fields: []string{"user"}, Message: "give access with fsGroup and the mode"},
	}
)

// Schemas returns all schemas of the format.
func (Format) Schemas() []*yamlnode.Schema {
	return []*yamlnode.Schema{
		workloadSchema, configMapSchema, listSchema, metadataSchema, deploymentSchema, strategySchema, rollingUpdateSchema,
		daemonSetSchema, replicaSetSchema, statefulSetSchema, ordinalsSchema, retentionSchema, claimSpecSchema, claimResourcesSchema,
		jobSchema, cronJobSchema, templateSchema, serviceSchema, servicePortSchema, podSpecSchema, osSchema,
		podSecuritySchema, hostAliasSchema, dnsConfigSchema, nameValueSchema, pullSecretSchema,
		containerSchema, artifactSchema, portSchema, resourcesSchema, containerSecuritySchema, capabilitiesSchema,
		cgroupOptionsSchema, profileSchema,
		envSchema, valueFromSchema, envFromSchema, objectRefSchema, keyRefSchema, fieldRefSchema, resourceRefSchema, probeSchema,
		lifecycleSchema, handlerSchema, execSchema, httpGetSchema, tcpSocketSchema, grpcSchema, sleepSchema, mountSchema,
		volumeSchema, hostPathSchema, claimRefSchema, emptyDirSchema, diskSchema, configMapVolumeSchema, secretVolumeSchema, keyItemSchema,
		downwardVolumeSchema, downwardItemSchema, projectedSchema, projectionSchema, keyProjectionSchema, downwardProjectionSchema,
	}
}
