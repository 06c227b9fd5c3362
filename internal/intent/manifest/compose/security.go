package compose

import (
	"strings"

	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

// parseNamespaces parses the fields that select or configure Linux namespaces. Call it after parseNetworks.
func (s *service) parseNamespaces() {
	s.spec.HostPID = parseNamespaceMode(s.fields.Get("pid"), "host", "private")
	s.spec.HostIPC = parseNamespaceMode(s.fields.Get("ipc"), "host", "private", "shareable")
	// The process that holds a shared PID namespace is its init. With pid: host, the VM's init has that role.
	s.spec.SharePID = s.fields.Get("init").Bool() && !s.spec.HostPID
	s.spec.ShmSize = parseSize(s.fields.Get("shm_size"))
	s.fields.Get("userns_mode").Enum("host") // Berth creates no user namespace.
	s.fields.Get("isolation").Enum("default")
	s.fields.Get("uts").SupportedEnum("remove it; with network_mode: host a service has the VM's host name", []string{"private"}, "host")
	s.fields.Get("cgroup").SupportedEnum("mount /sys/fs/cgroup to see the VM's cgroups", []string{"private"}, "host")

	sysctls := map[string]yamlnode.Value{}
	for _, entry := range parseKeyValues(s.fields.Get("sysctls")) {
		sysctls[podfield.ParseSysctlName(entry.WithText(entry.Key), &s.spec)] = entry.Required()
	}
	s.spec.Sysctls = convertToTextMap(sortEntries(sysctls))
}

// parseNamespaceMode reports whether field selects the host's namespace.
func parseNamespaceMode(field yamlnode.Value, allowed ...string) bool {
	if mode := field.Text(); strings.HasPrefix(mode, "service:") || strings.HasPrefix(mode, "container:") {
		field.Errorf("not supported: each service has its own namespaces; use host in both, or put both containers in one Kubernetes Pod")
	}
	return field.Enum(allowed...) == "host"
}

func (s *service) parseSecurity() {
	security := &s.main.Security
	security.ReadOnlyRoot = s.fields.Get("read_only").Bool()
	security.AddCaps = podfield.SortUnique(s.fields.Get("cap_add").ParseItems(podfield.ParseCapability))
	security.DropCaps = podfield.SortUnique(s.fields.Get("cap_drop").ParseItems(podfield.ParseCapability))
	groupsField := s.fields.Get("group_add")
	for _, item := range groupsField.Items() {
		if id, name := parseAccount(item.Required()); id != nil {
			security.Groups = append(security.Groups, *id)
		} else {
			security.GroupNames = append(security.GroupNames, name)
		}
	}
	security.Groups = podfield.SortUnique(security.Groups)
	security.GroupNames = podfield.SortUnique(security.GroupNames)
	if len(security.Groups)+len(security.GroupNames) > podfield.MaxGroups {
		groupsField.Errorf("has more than the limit of %d groups", podfield.MaxGroups)
	}
	for _, item := range s.fields.Get("security_opt").Items() {
		parseSecurityOption(item, security)
	}
	profileField := s.extension.Get("seccomp_profile")
	security.SeccompProfile = podfield.ParseRelativePath(profileField)
	if security.SeccompProfile != "" && security.SeccompUnconfined {
		profileField.Errorf("cannot be set together with seccomp=unconfined in security_opt; remove one of them")
	}
}

// parseSecurityOption applies KEY=VALUE, or the older KEY:VALUE.
func parseSecurityOption(item yamlnode.Value, security *pod.Security) {
	text := item.Required().Text()
	key, value, hasValue := strings.Cut(text, "=")
	if !hasValue {
		key, value, hasValue = strings.Cut(text, ":")
	}
	switch {
	case key == "no-new-privileges":
		security.NoNewPrivileges = !hasValue || item.WithText(value).Bool()
	case key == "seccomp" && (value == "unconfined" || value == "builtin"):
		security.SeccompUnconfined = value == "unconfined"
	case key == "seccomp":
		item.Errorf("not supported: put the profile in the VM's [runtime] seccomp_directory, and name it in x-berth.seccomp_profile")
	case key == "apparmor" && value == "docker-default":
		security.AppArmorProfile = ""
	case key == "apparmor":
		security.AppArmorProfile = podfield.ValidateProfileName(item, value)
	case key == "label" && value == "disable":
	case key == "label":
		item.Warnf("ignored: Berth sets no SELinux label")
	case key == "systempaths":
		item.Errorf("not supported: only a service with privileged: true sees all of /proc")
	default:
		item.Errorf("must be no-new-privileges, seccomp=unconfined, apparmor=PROFILE or label=disable, not %s", yamlnode.Quote(text))
	}
}
