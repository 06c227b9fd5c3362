package compose

import (
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/mattn/go-shellwords"

	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

var (
	platformPattern      = yamlnode.NewPattern(`^linux(/[a-z0-9_-]+(/[a-z0-9.]+)?)?$`)
	refreshPolicyPattern = yamlnode.NewPattern(`^(refresh|daily|weekly|every_([0-9]+[wdhms])+)$`)
)

// parseProcess parses the fields that a service has in common with its pre_start hooks.
func parseProcess(fields yamlnode.Object, containerName string) pod.Container {
	container := pod.Container{
		Name:     containerName,
		Image:    parseImage(fields),
		Command:  parseCommand(fields.Get("entrypoint")),
		Args:     parseCommand(fields.Get("command")),
		Env:      parseEnvironment(fields.Get("environment")),
		Security: pod.Security{Privileged: fields.Get("privileged").Bool()},
	}
	if container.Command == nil && fields.Get("entrypoint").IsSet() {
		container.Command = []string{""} // This clears the image's ENTRYPOINT.
	}
	if directory := fields.Get("working_dir").Text(); directory != "" {
		container.WorkingDir = path.Join("/", directory)
	}
	parseUser(fields.Get("user"), &container.Security)
	return container
}

func parseImage(fields yamlnode.Object) string {
	image, build := fields.Get("image"), fields.Get("build")
	switch {
	case build.IsSet() && image.IsEmpty() && !image.IsDerived():
		build.Errorf("not supported: Berth builds no image; build it, push it to a registry, and add its name as image")
		return ""
	case build.IsSet():
		build.Warnf("ignored: Berth builds no image, and pulls the one that image names")
	}
	// An interpolated reference is not in the text, so it cannot be pinned there.
	if image.IsDerived() {
		return podfield.ValidateImage(image, image.Required().Text())
	}
	return podfield.ParseImage(image)
}

func (s *service) parseImageOptions() {
	platform := s.fields.Get("platform").Match(platformPattern, "a Linux platform such as linux/amd64; Berth runs no Windows container")
	if platform != "linux" {
		s.main.Platform = platform
	}
	field := s.fields.Get("pull_policy")
	if refreshPolicyPattern().MatchString(field.Text()) {
		field.Warnf("is treated as always; to follow a tag at an interval, set x-berth.auto_update")
		return
	}
	allowed := []string{"always", "never", "missing", "if_not_present"}
	switch field.SupportedEnum("Berth builds no image; push it to a registry, and remove this key", allowed, "build") {
	case "never":
		s.main.PullPolicy = pod.PullNever
	case "missing", "if_not_present":
		s.main.PullPolicy = pod.PullIfNotPresent
	}
}

// parseCommand returns a list of arguments, or a string split as Docker Compose splits it. It returns nil for none.
func parseCommand(value yamlnode.Value) []string {
	if value.IsList() {
		return value.ParseItems(func(item yamlnode.Value) string {
			if !item.IsSet() {
				item.Errorf(`must be a string; write "" for an empty argument`)
			}
			return parseSecretCapableText(item)
		})
	}
	parser := &shellwords.Parser{}
	words, err := parser.Parse(value.Text())
	if err != nil {
		value.Errorf(`has an unbalanced quote, or a parenthesis outside quotes; write it as a list, such as [sh, -c, "COMMAND"]`)
	} else if parser.Position >= 0 {
		value.Warnf(`as in Docker Compose, it ends at the first ; & | < or > outside quotes; to use a shell, write [sh, -c, "COMMAND"]`)
	}
	var arguments []string
	for _, word := range words {
		arguments = append(arguments, parseSecretCapableText(value.WithText(word)))
	}
	return arguments
}

// parseEnvironment omits a variable that has no value, as Docker Compose does when its own environment lacks it.
func parseEnvironment(value yamlnode.Value) []pod.EnvVar {
	var env []pod.EnvVar
	for _, entry := range parseKeyValues(value) {
		switch {
		case !podfield.EnvNamePattern().MatchString(entry.Key):
			entry.Errorf(`the variable's name is not valid: use printable ASCII other than "="`)
		case entry.IsSet():
			env = append(env, pod.EnvVar{Name: entry.Key, Value: parseSecretCapableText(entry.Value)})
		}
	}
	return env
}

// parseUser parses USER[:GROUP].
func parseUser(value yamlnode.Value, security *pod.Security) {
	user, group, _ := strings.Cut(value.Text(), ":")
	security.UID, security.UserName = parseAccount(value.WithText(user))
	security.GID, security.GroupName = parseAccount(value.WithText(group))
}

// parseAccount returns either the ID or the name of a user or group, or neither if value is empty.
func parseAccount(value yamlnode.Value) (id *uint32, name string) {
	text := value.Text()
	if text != "" && strings.Trim(text, "0123456789") == "" {
		return new(parseID(value)), ""
	}
	return nil, value.Match(podfield.AccountNamePattern, "a numeric ID or the name of an account")
}

// linuxSignals has the names of the signals 1 to 31.
const linuxSignals = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP TSTP TTIN TTOU URG " +
	"XCPU XFSZ VTALRM PROF WINCH IO PWR SYS"

// parseStopSignal accepts a number, or a name with or without "SIG".
func parseStopSignal(value yamlnode.Value) string {
	name := strings.ToUpper(value.Text())
	if name == "" {
		return ""
	}
	names := strings.Fields(linuxSignals)
	if number, err := strconv.Atoi(name); err == nil && number >= 1 && number <= len(names) {
		name = names[number-1]
	}
	return podfield.ParseSignal(value.WithText("SIG" + strings.TrimPrefix(name, "SIG")))
}

// parseHook parses post_start or pre_stop.
func parseHook(list yamlnode.Value) *pod.Action {
	var action *pod.Action
	for _, item := range list.Items() {
		if action != nil {
			item.Errorf(`not supported: a service has one such hook; join the commands as in [sh, -c, "FIRST && SECOND"]`)
		}
		commandField := parseObject(item, hookSchema).Get("command")
		action = &pod.Action{Exec: parseCommand(commandField)}
		if action.Exec == nil {
			commandField.Errorf("is required")
		}
	}
	return action
}

// parseInitContainers converts pre_start. A hook inherits what it does not set from s.main, which must be complete.
func (s *service) parseInitContainers() []pod.Container {
	list := s.fields.Get("pre_start")
	items := list.Items()
	if len(items) > MaxHooks {
		list.Errorf("has more than the limit of %d hooks", MaxHooks)
		return nil
	}
	var containers []pod.Container
	for i, item := range items {
		hook := parseObject(item.Required(), initHookSchema)
		var entries []yamlnode.Entry
		for _, key := range initHookSchema.Fields {
			value := hook.Get(key).Or(s.fields.Get(key))
			if key == "environment" {
				value = value.WithEntries(sortEntries(indexEntries(slices.Concat(parseKeyValues(s.fields.Get(key)), parseKeyValues(hook.Get(key))))))
			}
			entries = append(entries, yamlnode.Entry{Key: key, Value: value})
		}
		containerName := "pre-start-" + strconv.Itoa(i)
		if containerName == s.name {
			containerName += "-hook"
		}
		containers = append(containers, s.newInitContainer(parseProcess(item.WithEntries(entries).Object(initHookSchema), containerName)))
	}
	return containers
}

// newInitContainer returns process with the mounts, devices, limits and confinement of the service.
func (s *service) newInitContainer(process pod.Container) pod.Container {
	security := s.main.Security
	security.Privileged = process.Security.Privileged
	security.UID = process.Security.UID
	security.UserName = process.Security.UserName
	security.GID = process.Security.GID
	security.GroupName = process.Security.GroupName

	process.Role = pod.RoleInit
	process.Security = security
	process.PullPolicy = s.main.PullPolicy
	process.Platform = s.main.Platform
	process.Mounts = s.main.Mounts
	process.Tmpfs = s.main.Tmpfs
	process.Devices = s.main.Devices
	process.HostDevices = s.main.HostDevices
	process.Resources = s.main.Resources
	process.Limits = s.main.Limits
	return process
}
