package compose

import (
	"slices"

	"berth/internal/intent/manifest/compose/embedded"
	"berth/internal/intent/manifest/yamlnode"
)

// Schemas returns every schema of the format, in the order of the field table in the manual.
func Schemas() []*yamlnode.Schema {
	return []*yamlnode.Schema{
		rootSchema, serviceSchema, jobSchema, triggersSchema, scheduleSchema, extendsSchema, dependencySchema, healthCheckSchema,
		initHookSchema, hookSchema, loggingSchema, portSchema, attachmentSchema, mountSchema, bindOptionsSchema, volumeOptionsSchema,
		tmpfsOptionsSchema, fileReferenceSchema, ulimitSchema, deviceSchema, deviceRequestSchema, deploySchema, restartPolicySchema,
		resourcesSchema, limitsSchema, reservationsSchema, networkSchema, volumeSchema, configSchema, secretSchema, externalSchema,
		serviceExtensionSchema, rootExtensionSchema,
	}
}

const (
	neighborMessage = "a VM does not have the Compose file's neighbors; use berth apply, which reads them on the workstation"
	addressMessage  = "Berth assigns addresses and interfaces; remove it, and connect by name"
	modelMessage    = "Berth has no model runner; run the model's server as a service"
)

// containerFields are the supported fields that services and jobs have in common.
var containerFields = []string{
	"image", "build", "platform", "pull_policy", "entrypoint", "command", "working_dir", "environment", "user", "group_add", "tty",
	"stdin_open", "init", "stop_signal", "stop_grace_period", "healthcheck", "depends_on", "extends", "profiles", "labels", "annotations",
	"logging", "ports", "expose", "networks", "network_mode", "hostname", "extra_hosts", "dns", "dns_search", "dns_opt", "volumes",
	"volumes_from", "tmpfs", "configs", "secrets", "shm_size", "read_only", "privileged", "cap_add", "cap_drop", "security_opt", "sysctls",
	"pid", "ipc", "uts", "cgroup", "userns_mode", "isolation", "runtime", "devices", "gpus", "cpus", "cpu_shares", "cpu_quota", "cpu_period",
	"cpuset", "mem_limit", "mem_reservation", "memswap_limit", "pids_limit", "oom_score_adj", "ulimits", embedded.KeyExtension,
}

var warnedContainerFields = yamlnode.FieldGroup{
	Fields:  []string{"cpu_count", "cpu_percent", "mem_swappiness", "oom_kill_disable", "pull_refresh_after"},
	Message: "Berth has no such setting",
}

var rejectedContainerFields = []yamlnode.FieldGroup{
	{Fields: []string{"env_file", "label_file"}, Message: neighborMessage},
	{Fields: []string{"mac_address"}, Message: addressMessage},
	{Fields: []string{"domainname"}, Message: "put the full name in hostname"},
	{Fields: []string{"models"}, Message: modelMessage},
	{Fields: []string{"use_api_socket"}, Message: "Berth has no Docker API; remove it"},
	{Fields: []string{"device_cgroup_rules"}, Message: "list each device in devices"},
	{Fields: []string{"umask"}, Message: "set it in the service's command"},
	{
		Fields:  []string{"blkio_config", "cpu_rt_period", "cpu_rt_runtime", "cgroup_parent", "storage_opt", "credential_spec"},
		Message: "Berth cannot apply it; remove it to run without it",
	},
}

var (
	rootSchema = &yamlnode.Schema{
		Name:    "top level",
		Fields:  []string{"name", "services", "jobs", "networks", "volumes", "configs", "secrets", embedded.KeyExtension},
		Ignored: []string{"version"},
		Rejected: []yamlnode.FieldGroup{
			{Fields: []string{"include"}, Message: neighborMessage},
			{Fields: []string{"models"}, Message: modelMessage},
		},
	}
	serviceSchema = &yamlnode.Schema{
		Name: "service",
		Fields: slices.Concat(containerFields,
			[]string{"container_name", "restart", "deploy", "scale", "links", "pre_start", "post_start", "pre_stop"}),
		Ignored: []string{"attach", "develop"},
		Warned:  warnedContainerFields,
		Rejected: slices.Concat(rejectedContainerFields, []yamlnode.FieldGroup{
			{Fields: []string{"external_links"}, Message: "reach another pod as POD.berth.internal"},
			{Fields: []string{"provider"}, Message: "Berth runs no Compose plugin; create the resource separately"},
		}),
	}
	jobSchema = &yamlnode.Schema{
		Name:     "job",
		Fields:   slices.Concat(containerFields, []string{"triggers"}),
		Warned:   warnedContainerFields,
		Rejected: rejectedContainerFields,
	}
	triggersSchema = &yamlnode.Schema{Name: "triggers", Fields: []string{"schedule", "manual"}}
	scheduleSchema = &yamlnode.Schema{Name: "triggers.schedule", Fields: []string{"cron", "timezone", "concurrency", "missed_fires"}}
	extendsSchema  = &yamlnode.Schema{
		Name:     "extends",
		Fields:   []string{"service"},
		Rejected: []yamlnode.FieldGroup{{Fields: []string{"file"}, Message: neighborMessage}},
	}
	dependencySchema  = &yamlnode.Schema{Name: "depends_on", Fields: []string{"condition", "required", "restart"}}
	healthCheckSchema = &yamlnode.Schema{
		Name:   "healthcheck",
		Fields: []string{"test", "interval", "timeout", "retries", "start_period", "start_interval", "disable"},
	}
	initHookSchema = &yamlnode.Schema{
		Name:    "pre_start",
		Fields:  []string{"image", "entrypoint", "command", "working_dir", "environment", "user", "privileged"},
		Ignored: []string{"per_replica"},
	}
	hookSchema = &yamlnode.Schema{
		Name:   "post_start, pre_stop",
		Fields: []string{"command"},
		Rejected: []yamlnode.FieldGroup{{
			Fields:  []string{"user", "privileged", "working_dir", "environment"},
			Message: "the hook runs with the settings of its service; remove it, or use pre_start",
		}},
	}
	loggingSchema = &yamlnode.Schema{Name: "logging", Fields: []string{"driver", "options"}}
	portSchema    = &yamlnode.Schema{
		Name:    "ports",
		Fields:  []string{"target", "published", "host_ip", "protocol", "mode"},
		Ignored: []string{"name", "app_protocol"},
	}
	attachmentSchema = &yamlnode.Schema{
		Name:    "networks of a service",
		Fields:  []string{"aliases", "use_service_name_alias"},
		Ignored: []string{"priority", "gw_priority"},
		Rejected: []yamlnode.FieldGroup{{
			Fields:  []string{"ipv4_address", "ipv6_address", "link_local_ips", "mac_address", "interface_name", "driver_opts"},
			Message: addressMessage,
		}},
	}
	mountSchema = &yamlnode.Schema{
		Name:     "volumes of a service",
		Fields:   []string{"type", "source", "target", "read_only", "bind", "volume", "tmpfs"},
		Ignored:  []string{"consistency"},
		Rejected: []yamlnode.FieldGroup{{Fields: []string{"image"}, Message: "copy the files to a volume in a pre_start hook"}},
	}
	bindOptionsSchema = &yamlnode.Schema{
		Name:    "volumes.bind",
		Fields:  []string{"propagation", "create_host_path", "recursive"},
		Ignored: []string{"selinux"},
	}
	volumeOptionsSchema = &yamlnode.Schema{Name: "volumes.volume", Fields: []string{"nocopy", "subpath"}, Ignored: []string{"labels"}}
	tmpfsOptionsSchema  = &yamlnode.Schema{Name: "volumes.tmpfs", Fields: []string{"size", "mode"}}
	fileReferenceSchema = &yamlnode.Schema{
		Name:   "configs and secrets of a service",
		Fields: []string{"source", "target", "uid", "gid", "mode"},
	}
	ulimitSchema        = &yamlnode.Schema{Name: "ulimits", Fields: []string{"soft", "hard"}}
	deviceSchema        = &yamlnode.Schema{Name: "devices", Fields: []string{"source", "target", "permissions"}}
	deviceRequestSchema = &yamlnode.Schema{
		Name:     "gpus, reservations.devices",
		Fields:   []string{"driver", "count", "device_ids", "capabilities"},
		Rejected: []yamlnode.FieldGroup{{Fields: []string{"options"}, Message: "a device's CDI specification configures it; remove it"}},
	}
	deploySchema = &yamlnode.Schema{
		Name:    "deploy",
		Fields:  []string{"mode", "replicas", "resources", "restart_policy"},
		Ignored: []string{"labels", "endpoint_mode"},
		Warned: yamlnode.FieldGroup{
			Fields:  []string{"placement", "update_config", "rollback_config"},
			Message: "it applies to a swarm; x-berth sets how the service is updated",
		},
	}
	restartPolicySchema = &yamlnode.Schema{
		Name:   "deploy.restart_policy",
		Fields: []string{"condition", "max_attempts"},
		Warned: yamlnode.FieldGroup{Fields: []string{"delay", "window"}, Message: "restarts use exponential backoff"},
	}
	resourcesSchema    = &yamlnode.Schema{Name: "deploy.resources", Fields: []string{"limits", "reservations"}}
	limitsSchema       = &yamlnode.Schema{Name: "limits", Fields: []string{"cpus", "memory", "pids"}}
	reservationsSchema = &yamlnode.Schema{
		Name:     "reservations",
		Fields:   []string{"cpus", "memory", "devices"},
		Rejected: []yamlnode.FieldGroup{{Fields: []string{"generic_resources"}, Message: "request a GPU in devices"}},
	}
	networkSchema = &yamlnode.Schema{
		Name:    "network",
		Fields:  []string{"name", "external", "internal", "driver", "driver_opts", "enable_ipv4", "enable_ipv6"},
		Ignored: []string{"attachable", "labels"},
		Warned:  yamlnode.FieldGroup{Fields: []string{"ipam"}, Message: "addresses come from the VM's range for pods"},
	}
	volumeSchema = &yamlnode.Schema{
		Name:    "volume",
		Fields:  []string{"name", "external", "driver", "driver_opts"},
		Ignored: []string{"labels"},
	}
	configSchema = &yamlnode.Schema{
		Name:     "config",
		Fields:   []string{"file", "content", "environment", "external", "name"},
		Ignored:  []string{"labels"},
		Rejected: []yamlnode.FieldGroup{{Fields: []string{"template_driver"}, Message: "use content with variables"}},
	}
	secretSchema = &yamlnode.Schema{
		Name:    "secret",
		Fields:  []string{"file", "environment", "external", "name"},
		Ignored: []string{"labels"},
		Rejected: []yamlnode.FieldGroup{{
			Fields:  []string{"driver", "driver_opts", "template_driver"},
			Message: "store the secret in Secret Manager, and set external: true",
		}},
	}
	externalSchema         = &yamlnode.Schema{Name: "external", Fields: []string{"name"}}
	serviceExtensionSchema = &yamlnode.Schema{
		Name: "x-berth of a service",
		Fields: slices.Concat(policyKeys, []string{"one_shot", "schedule"}, scheduleKeys,
			[]string{"pull_secrets", "block_metadata", "seccomp_profile"}),
	}
	rootExtensionSchema = &yamlnode.Schema{Name: "x-berth at the top level", Fields: []string{embedded.KeyFiles}}
)
