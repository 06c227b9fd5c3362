package kube

import (
	"cmp"

	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

// podSecurity is the pod-level security context, which each container inherits.
type podSecurity struct {
	context yamlnode.Object
	// groups is the sorted union of supplementalGroups and fsGroup.
	groups       []uint32
	strictGroups bool
}

func (b *specBuilder) parsePodSecurity(context yamlnode.Object) {
	groupsField := context.Get("supplementalGroups")
	groups := groupsField.ParseItems(func(item yamlnode.Value) uint32 { return uint32(item.Required().NonNegativeInt()) })
	b.spec.FSGroup = parseOptionalID(context.Get("fsGroup"))
	if b.spec.FSGroup != nil {
		groups = append(groups, *b.spec.FSGroup)
	}
	b.podSecurity = podSecurity{context: context, groups: podfield.SortUnique(groups)}
	if len(b.podSecurity.groups) > podfield.MaxGroups {
		groupsField.Errorf("has more than the limit of %d groups", podfield.MaxGroups)
	}
	b.podSecurity.strictGroups = context.Get("supplementalGroupsPolicy").Enum("Merge", "Strict") == "Strict"
	parseAppArmorField(context.Get("appArmorProfile")) // Validates it even if every container overrides it.
	for _, item := range context.Get("sysctls").Items() {
		b.parseSysctl(item.Object(nameValueSchema))
	}
}

func (b *specBuilder) parseSysctl(sysctl yamlnode.Object) {
	setMapEntry(&b.spec.Sysctls, podfield.ParseSysctlName(sysctl.Get("name"), &b.spec), sysctl.Get("value").Required().Text())
}

// parseOptionalID returns a UID or GID, or nil if value is missing.
func parseOptionalID(value yamlnode.Value) *uint32 {
	if !value.IsSet() {
		return nil
	}
	return new(uint32(value.NonNegativeInt()))
}

func isAccountName(value yamlnode.Value) bool {
	return value.IsSet() && podfield.AccountNamePattern().MatchString(value.PeekText())
}

// parseContainerSecurity merges the security context of a container with that of the pod.
func (b *specBuilder) parseContainerSecurity(context yamlnode.Object, container *pod.Container) pod.Security {
	isArtifact := container.Artifact != nil
	getInherited := func(key string) yamlnode.Value { return context.Get(key).Or(b.podSecurity.context.Get(key)) }
	capabilities := context.Get("capabilities").Object(capabilitiesSchema)
	escalation := context.Get("allowPrivilegeEscalation")
	security := pod.Security{
		Privileged:      context.Get("privileged").Bool(),
		Groups:          b.podSecurity.groups,
		StrictGroups:    b.podSecurity.strictGroups,
		AppArmorProfile: b.resolveAppArmorProfile(context.Get("appArmorProfile"), container),
		RunAsNonRoot:    getInherited("runAsNonRoot").Bool(),
		AddCaps:         podfield.SortUnique(capabilities.Get("add").ParseItems(podfield.ParseCapability)),
		DropCaps:        podfield.SortUnique(capabilities.Get("drop").ParseItems(podfield.ParseCapability)),
		ReadOnlyRoot:    context.Get("readOnlyRootFilesystem").Bool(),
		NoNewPrivileges: escalation.IsSet() && !escalation.Bool(),
	}
	if group := getInherited("runAsGroup"); !isArtifact && isAccountName(group) {
		security.GroupName = group.Text()
	} else {
		security.GID = parseOptionalID(group)
	}
	user := getInherited("runAsUser")
	switch {
	case !isAccountName(user):
		security.UID = parseOptionalID(user)
	case isArtifact:
		security.HostUser = user.Text()
	default:
		security.UserName = user.Text()
	}
	if security.RunAsNonRoot && (cmp.Or(security.HostUser, security.UserName) == "root" || security.UID != nil && *security.UID == 0) {
		user.Errorf("is root, which runAsNonRoot forbids")
	}
	if security.Privileged && security.NoNewPrivileges {
		escalation.Errorf("cannot be false in a privileged container")
	}
	context.Get("procMount").SupportedEnum("only a privileged container sees all of /proc", []string{"Default"}, "Unmasked")
	validateCgroupOptions(context.Get("cgroupOptions").Object(cgroupOptionsSchema), security.Privileged)

	if seccomp := getInherited("seccompProfile"); !seccomp.IsEmpty() {
		parseSeccompProfile(seccomp.Object(profileSchema), &security)
		if isArtifact && !security.SeccompUnconfined {
			rejectForArtifact(seccomp, "a seccomp filter")
		}
	}
	return security
}

// validateCgroupOptions accepts the mountMode that the container gets in any case.
func validateCgroupOptions(options yamlnode.Object, isPrivileged bool) {
	modeField := options.Get("mountMode")
	if mode := modeField.Enum("ReadOnly", "ReadWrite"); mode != "" && (mode == "ReadWrite") != isPrivileged {
		modeField.Errorf("%s is not supported here: the cgroup filesystem is writable exactly if the container is privileged", mode)
	}
}

func parseSeccompProfile(profile yamlnode.Object, security *pod.Security) {
	pathField := profile.Get("localhostProfile")
	switch profile.Get("type").Required().SupportedEnum(seccompFileMessage, []string{"RuntimeDefault", "Unconfined", "Localhost"}, "OCI") {
	case "Unconfined":
		security.SeccompUnconfined = true
	case "Localhost":
		security.SeccompProfile = podfield.ParseRelativePath(pathField)
		if security.SeccompProfile == "" {
			pathField.Errorf("is required")
		}
	}
	if security.SeccompProfile == "" && !pathField.IsEmpty() {
		pathField.Errorf("needs the type Localhost")
	}
}
