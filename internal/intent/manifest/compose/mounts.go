package compose

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

// mountKind is the type of a mount's source.
type mountKind string

// mountKindFile is a config or a secret. The others are values of the field type.
const (
	mountKindVolume mountKind = "volume"
	mountKindBind   mountKind = "bind"
	mountKindTmpfs  mountKind = "tmpfs"
	mountKindFile   mountKind = "file"
)

// mountRequest is one item of volumes, tmpfs, configs or secrets. Mount.Volume is not yet set.
type mountRequest struct {
	pod.Mount
	field yamlnode.Value
	kind  mountKind
	// source is a key of the top-level volumes, or a clean path. It is empty for an anonymous volume.
	source string
	// owner is the service whose definition has the item.
	owner string
	// mustExist keeps a bind mount from creating its source.
	mustExist    bool
	tmpfsOptions []string
	// fileVolume is set for mountKindFile.
	fileVolume pod.Volume
}

func (r mountRequest) isRelativeBind() bool {
	return r.kind == mountKindBind && r.source != "" && !path.IsAbs(r.source) && r.source[0] != '~'
}

// parseMounts sets s.mounts, sorted by path. As in Docker Compose, the last item of one key for a path applies.
func (s *service) parseMounts() {
	parsers := []struct {
		key   string
		parse func(yamlnode.Value) mountRequest
	}{
		{"volumes", parseVolumeItem},
		{"tmpfs", parseTmpfsItem},
		{"configs", func(item yamlnode.Value) mountRequest { return s.project.parseFileItem(item, s.project.configs, "/") }},
		{"secrets", func(item yamlnode.Value) mountRequest {
			return s.project.parseFileItem(item, s.project.secrets, "/run/secrets")
		}},
	}
	requestsByPath := map[string]mountRequest{}
	keysByPath := map[string]string{}
	for _, parser := range parsers {
		for _, item := range listItems(s.fields.Get(parser.key)) {
			if !s.project.countMount(item) {
				return
			}
			request := parser.parse(item)
			request.field = item
			request.owner = s.name
			request.Path = podfield.CleanMountPath(item, request.Path)
			if key, isUsed := keysByPath[request.Path]; isUsed && key != parser.key {
				item.Errorf("%s is already a mount point in %s; remove one of them", yamlnode.Quote(request.Path), key)
			}
			keysByPath[request.Path] = parser.key
			requestsByPath[request.Path] = request
		}
	}
	for _, mountPath := range slices.Sorted(maps.Keys(requestsByPath)) {
		s.mounts = append(s.mounts, requestsByPath[mountPath])
		s.project.recordWritableSource(requestsByPath[mountPath])
	}
}

// countMount reports whether one more mount is within MaxMounts. It records an error for the first that is not.
func (p *project) countMount(field yamlnode.Value) bool {
	p.mountCount++
	if p.mountCount == MaxMounts+1 {
		field.Errorf("exceeds the limit of %d mounts in a file", MaxMounts)
	}
	return p.mountCount <= MaxMounts
}

// inheritMounts applies volumes_from. The services that it names must have inherited theirs.
func (s *service) inheritMounts() {
	for _, item := range s.fields.Get("volumes_from").Items() {
		name, mode, _ := strings.Cut(item.Text(), ":")
		source := s.project.findService(name)
		if source == nil || source == s {
			continue
		}
		isReadOnly := item.WithText(mode).Enum("ro", "rw") == "ro"
		item.Warnf("shares only the volumes that %s declares; to share a VOLUME of its image, declare that path there", yamlnode.Quote(name))
		for _, request := range source.mounts {
			if !s.project.countMount(item) {
				return
			}
			isOverridden := slices.ContainsFunc(s.mounts, func(own mountRequest) bool { return own.Path == request.Path })
			if !isOverridden && (request.kind == mountKindVolume || request.kind == mountKindBind) {
				request.ReadOnly = request.ReadOnly || isReadOnly
				s.mounts = append(s.mounts, request)
			}
		}
	}
	slices.SortFunc(s.mounts, func(a, b mountRequest) int { return strings.Compare(a.Path, b.Path) })
}

func parseVolumeItem(item yamlnode.Value) mountRequest {
	var request mountRequest
	if item.IsMap() {
		request = parseLongVolume(parseObject(item, mountSchema))
	} else {
		request = parseShortVolume(item)
	}
	if request.kind == mountKindBind && request.source != "" {
		request.source = path.Clean(request.source)
	}
	return request
}

// parseShortVolume parses [SOURCE:]PATH[:OPTIONS]. Unlike compose-go, it rejects an unknown option.
func parseShortVolume(item yamlnode.Value) mountRequest {
	request := mountRequest{kind: mountKindVolume}
	parts := strings.Split(item.Required().Text(), ":")
	if len(parts) > 3 || slices.Contains(parts, "") {
		item.Errorf("must be [SOURCE:]PATH[:OPTIONS], not %s", yamlnode.Quote(item.Text()))
		return request
	}
	if len(parts) == 1 {
		request.Path = parts[0]
		return request
	}
	request.source = parts[0]
	request.Path = parts[1]
	if !path.IsAbs(request.Path) {
		item.Errorf("the path in the container, %s, must be absolute; write SOURCE:/PATH[:OPTIONS]", yamlnode.Quote(request.Path))
	}
	if strings.ContainsAny(request.source[:1], "./~") {
		request.kind = mountKindBind
	}
	for _, options := range parts[2:] {
		for option := range strings.SplitSeq(options, ",") {
			request.applyOption(item.WithText(option))
		}
	}
	return request
}

func (r *mountRequest) applyOption(option yamlnode.Value) {
	switch text := option.Text(); text {
	case "ro", "rw":
		r.ReadOnly = text == "ro"
	case "nocopy":
		r.NoCopy = true
	case "z", "Z", "consistent", "cached", "delegated": // These need SELinux or Docker Desktop to have an effect.
	case "private", "rprivate", "slave", "rslave", "shared", "rshared":
		r.HostToContainerPropagation = parsePropagation(option)
	default:
		option.Errorf("unknown mount option %s; use ro, rw, nocopy, z, Z or rslave", yamlnode.Quote(text))
	}
}

// parsePropagation reports whether later mounts of the host propagate to the container.
func parsePropagation(value yamlnode.Value) bool {
	mode := value.SupportedEnum("mounts do not propagate from a container to the VM; use rslave for the other direction",
		[]string{"private", "rprivate", "slave", "rslave"}, "shared", "rshared")
	return strings.HasSuffix(mode, "slave")
}

func parseLongVolume(object yamlnode.Object) mountRequest {
	kind := object.Get("type").Required().SupportedEnum("use volume, bind or tmpfs",
		[]string{string(mountKindVolume), string(mountKindBind), string(mountKindTmpfs)}, "image", "cluster", "npipe")
	request := mountRequest{
		Path: object.Get("target").Required().Text(), ReadOnly: object.Get("read_only").Bool(),
		kind:   mountKind(kind),
		source: object.Get("source").Text(),
	}
	for _, other := range []mountKind{mountKindVolume, mountKindBind, mountKindTmpfs} {
		if options := object.Get(string(other)); other != request.kind && !options.IsEmpty() {
			options.Warnf("ignored: it needs the type %s", other)
		}
	}
	switch options := object.Get(kind); request.kind {
	case mountKindVolume:
		volume := parseObject(options, volumeOptionsSchema)
		request.NoCopy = volume.Get("nocopy").Bool()
		request.SubPath = podfield.ParseRelativePath(volume.Get("subpath"))
	case mountKindBind:
		object.Get("source").Required()
		bind := parseObject(options, bindOptionsSchema)
		request.HostToContainerPropagation = parsePropagation(bind.Get("propagation"))
		request.mustExist = bind.Get("create_host_path").IsSet() && !bind.Get("create_host_path").Bool()
		bind.Get("recursive").SupportedEnum("a bind mount includes the filesystems below it, with its own access; remove this key",
			[]string{"enabled", "readonly"}, "disabled", "writable")
	case mountKindTmpfs:
		if request.source != "" && request.source != string(mountKindTmpfs) {
			object.Get("source").Errorf("a tmpfs has no source; remove this key")
		}
		request.tmpfsOptions = parseTmpfsOptions(parseObject(options, tmpfsOptionsSchema), request.ReadOnly)
	default:
	}
	return request
}

func parseTmpfsOptions(object yamlnode.Object, isReadOnly bool) []string {
	var options []string
	if isReadOnly {
		options = append(options, "ro")
	}
	if size := parseSize(object.Get("size")); size > 0 {
		options = append(options, "size="+strconv.FormatInt(size, 10))
	}
	if mode := object.Get("mode"); mode.IsSet() {
		options = append(options, fmt.Sprintf("mode=%o", parseMode(mode, 0o7777)))
	}
	return options
}

// parseTmpfsItem parses PATH[:OPTIONS].
func parseTmpfsItem(item yamlnode.Value) mountRequest {
	mountPath, options, _ := strings.Cut(item.Required().Text(), ":")
	request := mountRequest{Path: mountPath, kind: mountKindTmpfs}
	for option := range strings.SplitSeq(options, ",") {
		if option == "" || option == "defaults" {
			continue
		}
		if err := pod.ValidateTmpfsOption(option); err != nil {
			item.Errorf("%v", err)
			break
		}
		request.tmpfsOptions = append(request.tmpfsOptions, option)
	}
	return request
}
