package pod

// Version 1 of the canonical encoding. These layouts are frozen: any edit changes stored hashes. Do not list a new field
// here; the encoding includes it automatically, after the listed keys, when it is not empty.
var (
	revisionLayoutV1 = objectLayout{{key: "shape", keepEmpty: true}, {key: "digests", keepEmpty: true}}
	specLayoutV1     = objectLayout{
		{key: "containers", keepEmpty: true, nested: containerLayoutV1},
		{key: "volumes", nested: volumeLayoutV1},
		{key: "restart", keepEmpty: true},
		{key: "job"},
		{key: "maxRestarts"},
		{key: "maxRuntime"},
		{key: "stopGrace", keepEmpty: true},
		{key: "hostNetwork"},
		{key: "hostPID"},
		{key: "hostIPC"},
		{key: "hostname"},
		{key: "hostAliases", nested: hostAliasLayoutV1},
		{key: "dns", nested: dnsLayoutV1},
		{key: "sysctls"},
		{key: "fsGroup"},
		{key: "pullSecrets", nested: secretRefLayoutV1},
		{key: "labels"},
		{key: "annotations"},
		{key: "nodeSelector"},
		{key: "traits", nested: compatOptionsLayoutV1},
		{key: "home", nested: homeLayoutV1},
		{key: "policy", keepEmpty: true, nested: policyLayoutV1},
	}
	policyLayoutV1 = objectLayout{
		{key: "readyDeadline", keepEmpty: true},
		{key: "deletionGrace", keepEmpty: true},
		{key: "rollback"},
		{key: "update"},
	}
	compatOptionsLayoutV1 = objectLayout{
		{key: "openFirewall"},
		{key: "awaitBoot"},
		{key: "yieldToKonlet"},
		{key: "keepLayer"},
		{key: "deferEdits"},
		{key: "logName"},
	}
	hostAliasLayoutV1 = objectLayout{{key: "ip", keepEmpty: true}, {key: "hostnames", keepEmpty: true}}
	dnsLayoutV1       = objectLayout{{key: "replace"}, {key: "nameservers"}, {key: "searches"}, {key: "options"}}
	containerLayoutV1 = objectLayout{
		{key: "name", keepEmpty: true},
		{key: "role"},
		{key: "restart"},
		{key: "image"},
		{key: "pull"},
		{key: "artifact", nested: artifactLayoutV1},
		{key: "launchable", nested: launchableLayoutV1},
		{key: "command"},
		{key: "args"},
		{key: "workingDir"},
		{key: "env", nested: envVarLayoutV1},
		{key: "expand"},
		{key: "tty"},
		{key: "stdin"},
		{key: "ports", nested: portLayoutV1},
		{key: "mounts", nested: mountLayoutV1},
		{key: "resources", nested: resourcesLayoutV1},
		{key: "security", nested: securityLayoutV1},
		{key: "devices"},
		{key: "startup", nested: probeLayoutV1},
		{key: "readiness", nested: probeLayoutV1},
		{key: "liveness", nested: probeLayoutV1},
		{key: "postStart", nested: actionLayoutV1},
		{key: "preStop", nested: actionLayoutV1},
		{key: "stopSignal"},
	}
	envVarLayoutV1 = objectLayout{
		{key: "name", keepEmpty: true},
		{key: "value"},
		{key: "verbatim"},
		{key: "field"},
		{key: "secret", nested: secretRefLayoutV1},
	}
	secretRefLayoutV1 = objectLayout{{key: "name", keepEmpty: true}, {key: "key"}, {key: "optional"}}
	portLayoutV1      = objectLayout{
		{key: "protocol", keepEmpty: true},
		{key: "containerPort", keepEmpty: true},
		{key: "hostPort"},
		{key: "hostIP"},
	}
	resourcesLayoutV1 = objectLayout{{key: "cpuRequest"}, {key: "cpuLimit"}, {key: "memoryRequest"}, {key: "memoryLimit"}}
	securityLayoutV1  = objectLayout{
		{key: "privileged"},
		{key: "hostUser"},
		{key: "uid"},
		{key: "gid"},
		{key: "groups"},
		{key: "nonRoot"},
		{key: "addCaps"},
		{key: "dropCaps"},
		{key: "readOnlyRoot"},
		{key: "noNewPrivileges"},
		{key: "unconfined"},
		{key: "seccompProfile"},
	}
	probeLayoutV1 = objectLayout{
		{key: "action", keepEmpty: true, nested: actionLayoutV1},
		{key: "initialDelay"},
		{key: "period", keepEmpty: true},
		{key: "timeout", keepEmpty: true},
		{key: "successThreshold", keepEmpty: true},
		{key: "failureThreshold", keepEmpty: true},
	}
	actionLayoutV1 = objectLayout{
		{key: "exec"},
		{key: "http", nested: httpActionLayoutV1},
		{key: "tcp", nested: tcpActionLayoutV1},
		{key: "grpc", nested: grpcActionLayoutV1},
		{key: "sleep"},
	}
	httpActionLayoutV1 = objectLayout{
		{key: "tls"},
		{key: "host"},
		{key: "port", keepEmpty: true},
		{key: "path", keepEmpty: true},
		{key: "headers", nested: headerLayoutV1},
		{key: "statusCheck"},
	}
	headerLayoutV1     = objectLayout{{key: "name", keepEmpty: true}, {key: "value", keepEmpty: true}}
	tcpActionLayoutV1  = objectLayout{{key: "host"}, {key: "port", keepEmpty: true}}
	grpcActionLayoutV1 = objectLayout{{key: "port", keepEmpty: true}, {key: "service"}}
	volumeLayoutV1     = objectLayout{
		{key: "name", keepEmpty: true},
		{key: "hostPath", nested: hostPathLayoutV1},
		{key: "emptyDir", nested: emptyDirLayoutV1},
		{key: "disk", nested: diskLayoutV1},
		{key: "files", nested: filesLayoutV1},
		{key: "named"},
	}
	hostPathLayoutV1 = objectLayout{{key: "path", keepEmpty: true}, {key: "type"}}
	emptyDirLayoutV1 = objectLayout{{key: "memory"}, {key: "sizeLimit"}, {key: "konletPath"}}
	diskLayoutV1     = objectLayout{{key: "name", keepEmpty: true}, {key: "partition"}, {key: "fsType", keepEmpty: true}}
	filesLayoutV1    = objectLayout{{key: "items", nested: fileLayoutV1}}
	fileLayoutV1     = objectLayout{
		{key: "path"},
		{key: "mode", keepEmpty: true},
		{key: "data"},
		{key: "field"},
		{key: "secret", nested: secretRefLayoutV1},
	}
	mountLayoutV1 = objectLayout{
		{key: "volume", keepEmpty: true},
		{key: "path", keepEmpty: true},
		{key: "readOnly"},
		{key: "subPath"},
		{key: "expandSubPath"},
		{key: "followHost"},
	}
	artifactLayoutV1 = objectLayout{
		{key: "url"},
		{key: "version", nested: artifactVersionLayoutV1},
		{key: "sha256"},
		{key: "digestURL"},
		{key: "digestSignatureURL"},
	}
	artifactVersionLayoutV1 = objectLayout{
		{key: "registry"},
		{key: "name", keepEmpty: true},
		{key: "id", keepEmpty: true},
		{key: "tags"},
	}
	homeLayoutV1 = objectLayout{
		{key: "id", keepEmpty: true},
		{key: "runAs", keepEmpty: true},
		{key: "config"},
		{key: "readOnly"},
		{key: "resources", nested: resourcesLayoutV1},
	}
	launchableLayoutV1 = objectLayout{{key: "entryPoints"}, {key: "restartTimeout", keepEmpty: true}, {key: "noHaltOnUpdate"}}
)
