package run

import (
	"encoding/csv"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/docker/go-units"
	"github.com/spf13/pflag"

	"berth/internal/intent/manifest/podfield"
	"berth/internal/pod"
)

type mountFlags struct {
	volumes, mounts, tmpfs []string
	shmSize                string
}

func (f *mountFlags) addFlags(flags *pflag.FlagSet) {
	flags.StringArrayVarP(&f.volumes, "volume", "v", nil, "mount a path of the VM or a named volume, as `SOURCE:PATH[:ro]`")
	flags.StringArrayVar(&f.mounts, "mount", nil, "add a `MOUNT`, as type=bind|volume|tmpfs,source=SOURCE,target=PATH[,readonly]")
	flags.StringArrayVar(&f.tmpfs, "tmpfs", nil, "mount a tmpfs, as `PATH[:OPTION,...]`")
	flags.StringVar(&f.shmSize, "shm-size", "", "the `SIZE` of /dev/shm")
}

func (f *mountFlags) applyTo(b *podBuilder) error {
	withParser := func(parse func(string) (dockerMount, error)) func(string) error {
		return func(spec string) error {
			mount, err := parse(spec)
			if err != nil {
				return err
			}
			return b.addDockerMount(mount)
		}
	}
	return errors.Join(
		applyEach("volume", f.volumes, withParser(parseVolumeFlag)),
		applyEach("mount", f.mounts, withParser(parseMountFlag)),
		applyEach("tmpfs", f.tmpfs, withParser(parseTmpfsFlag)),
		applyIfSet("shm-size", f.shmSize, func(size string) error {
			return b.addDockerMount(dockerMount{kind: mountTmpfs, target: "/dev/shm", size: size})
		}),
	)
}

type mountKind string

const (
	mountBind   mountKind = "bind"
	mountVolume mountKind = "volume"
	mountTmpfs  mountKind = "tmpfs"
)

// dockerMount is the meaning of --volume, --mount or --tmpfs.
type dockerMount struct {
	kind                          mountKind
	source, target, subPath, size string
	readOnly, noCopy, followsHost bool
	// tmpfsOptions excludes the size and ro. needsDockerTmpfs is set if an emptyDir cannot express one of them.
	tmpfsOptions     []string
	needsDockerTmpfs bool
}

func parseVolumeFlag(spec string) (dockerMount, error) {
	parts := strings.Split(spec, ":")
	if len(parts) == 1 {
		return dockerMount{kind: mountVolume, target: spec}, nil
	}
	if len(parts) > 3 || parts[0] == "" {
		return dockerMount{}, errors.New("expected SOURCE:PATH[:OPTIONS], where SOURCE is a name or a path on the VM")
	}
	mount := dockerMount{kind: mountVolume, source: parts[0], target: parts[1]}
	if strings.ContainsAny(mount.source, `/\`) || strings.HasPrefix(mount.source, ".") {
		mount.kind = mountBind
	}
	if len(parts) == 2 {
		return mount, nil
	}
	for option := range strings.SplitSeq(parts[2], ",") {
		switch option {
		case "ro", "rw":
			mount.readOnly = mount.readOnly || option == "ro"
		case "nocopy":
			mount.noCopy = true
		case "z", "Z", "consistent", "cached", "delegated": // These need SELinux or Docker Desktop to have an effect.
		default:
			if err := mount.setPropagation(option); err != nil {
				return mount, err
			}
		}
	}
	return mount, nil
}

func (m *dockerMount) setPropagation(mode string) error {
	switch mode {
	case "private", "rprivate":
	case "slave", "rslave":
		m.followsHost = true
	case "shared", "rshared":
		return errors.New("mounts do not propagate from a container to the VM; use rslave for the other direction")
	default:
		return fmt.Errorf("unknown option %q", mode)
	}
	return nil
}

func parseMountFlag(spec string) (dockerMount, error) {
	fields, err := csv.NewReader(strings.NewReader(spec)).Read()
	if err != nil {
		return dockerMount{}, errors.New("expected comma-separated KEY=VALUE fields")
	}
	mount := dockerMount{kind: mountVolume}
	for _, field := range fields {
		key, value, hasValue := strings.Cut(field, "=")
		key = strings.ToLower(strings.TrimSpace(key))
		if !hasValue && slices.Contains([]string{"readonly", "ro", "volume-nocopy"}, key) {
			value = "true"
		}
		if err := mount.setField(key, value); err != nil {
			return mount, fmt.Errorf("%s: %w", key, err)
		}
	}
	return mount, nil
}

func (m *dockerMount) setField(key, value string) (err error) {
	switch key {
	case "type":
		m.kind = mountKind(strings.ToLower(value))
	case "source", "src":
		m.source = value
	case "target", "destination", "dst":
		m.target = value
	case "readonly", "ro":
		m.readOnly, err = parseBool(value)
	case "volume-nocopy":
		m.noCopy, err = parseBool(value)
	case "volume-subpath":
		m.subPath = value
	case "bind-propagation":
		err = m.setPropagation(strings.ToLower(value))
	case "tmpfs-size":
		m.size = value
	case "tmpfs-mode":
		err = m.addTmpfsOption("mode=" + value)
	case "consistency":
	default:
		err = errors.New("this option is not supported; remove it")
	}
	return err
}

func parseBool(value string) (bool, error) {
	result, err := strconv.ParseBool(value)
	if err != nil {
		return false, fmt.Errorf("expected true or false, not %q", value)
	}
	return result, nil
}

// addTmpfsOption adds a mount option to a tmpfs, and records whether an emptyDir can express it.
func (m *dockerMount) addTmpfsOption(option string) error {
	key, value, _ := strings.Cut(option, "=")
	switch {
	case option == "ro":
		m.readOnly = true
	case key == "size" && !strings.HasSuffix(value, "%"):
		m.size = value
	case option == "":
	default:
		isDefault := slices.Contains([]string{"rw", "exec", "suid", "dev"}, option) ||
			key == "mode" && slices.Contains([]string{"1777", "777"}, strings.TrimLeft(value, "0"))
		m.needsDockerTmpfs = m.needsDockerTmpfs || !isDefault
		m.tmpfsOptions = append(m.tmpfsOptions, option)
		return pod.ValidateTmpfsOption(option)
	}
	return nil
}

func parseTmpfsFlag(spec string) (dockerMount, error) {
	target, options, _ := strings.Cut(spec, ":")
	mount := dockerMount{kind: mountTmpfs, target: target}
	for option := range strings.SplitSeq(options, ",") {
		if err := mount.addTmpfsOption(option); err != nil {
			return mount, err
		}
	}
	return mount, nil
}

// addDockerTmpfs adds a tmpfs whose options an emptyDir cannot express.
func (b *podBuilder) addDockerTmpfs(mount dockerMount) error {
	if mount.kind != mountTmpfs || mount.source != "" || strings.ContainsAny(mount.target, ":\n") {
		return errors.New("a mode needs type=tmpfs, no source, and a path without a colon or a line break")
	}
	options := mount.tmpfsOptions
	if mount.readOnly {
		options = append(options, "ro")
	}
	if mount.size != "" {
		size, err := units.RAMInBytes(mount.size)
		if err != nil {
			return errors.New("expected a size, such as 512m or 2g")
		}
		options = append(options, "size="+strconv.FormatInt(size, 10))
	}
	b.appendToAnnotation(podfield.AnnotationTmpfs, "\n", mount.target+":"+strings.Join(options, ","))
	return nil
}

func (b *podBuilder) addDockerMount(mount dockerMount) error {
	if mount.needsDockerTmpfs {
		return b.addDockerTmpfs(mount)
	}
	source, err := b.convertMountSource(mount)
	if err != nil {
		return err
	}
	converted := volumeMount{MountPath: text(mount.target), SubPath: text(mount.subPath), ReadOnly: mount.readOnly}
	if mount.followsHost {
		converted.MountPropagation = "HostToContainer"
	}
	name, err := b.addMount(source, converted)
	if mount.kind == mountVolume && !mount.noCopy && mount.subPath == "" && !slices.Contains(b.seededVolumes, name) {
		b.seededVolumes = append(b.seededVolumes, name)
	}
	return err
}

func (b *podBuilder) convertMountSource(mount dockerMount) (volume, error) {
	switch {
	case mount.size != "" && mount.kind != mountTmpfs:
		return volume{}, errors.New("only a tmpfs has a size")
	case mount.kind == mountBind:
		return newHostPathVolume(mount.source, pod.HostPathAny)
	case mount.kind == mountVolume && mount.source == "":
		// The name of an anonymous volume depends only on the pod and the path, so that an update keeps the data.
		suffix := pod.ComputeHash(path.Clean(mount.target)).Short()
		return volume{Claim: claimSource{ClaimName: b.metadata.Name + text("-"+suffix)}}, nil
	case mount.kind == mountVolume && !podfield.IsValidName(mount.source):
		return volume{}, errors.New("a volume's name has letters, digits, '-', '_' and '.'; for a path of the VM, start it with /")
	case mount.kind == mountVolume:
		return volume{Claim: claimSource{ClaimName: text(mount.source)}}, nil
	case mount.kind == mountTmpfs && mount.source != "":
		return volume{}, errors.New("a tmpfs has no source")
	case mount.kind == mountTmpfs:
		size, err := convertSize(mount.size)
		return volume{EmptyDir: emptyDirSource{Medium: "Memory", SizeLimit: size}}, err
	}
	return volume{}, errors.New("the type must be bind, volume or tmpfs")
}

func newHostPathVolume(hostPath string, pathType pod.HostPathType) (volume, error) {
	if !path.IsAbs(hostPath) {
		return volume{}, errors.New("the source must be an absolute path on the VM; no file of this machine is copied")
	}
	return volume{HostPath: hostPathSource{Path: text(path.Clean(hostPath)), Type: string(pathType)}}, nil
}

var getBlockDevicePattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^/dev/(disk/|mapper/|(sd|vd|xvd)[a-z]|(loop|md|nbd|dm-)\d|nvme\d+n)`)
})

// getDeviceDirPattern matches the usual directories of device nodes, which Docker expands on the host.
var getDeviceDirPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`/$|^/dev(/(dri|snd|dvb|input|net|vfio|infiniband|accel|bus/usb(/\d+)?))?$`)
})

// addDevice adds HOST_PATH[:PATH][:PERMISSIONS], or a CDI name. The host path has a type, because a path without one
// would be created as a directory if the driver is not loaded yet.
func (b *podBuilder) addDevice(spec string) error {
	if !path.IsAbs(spec) && strings.Contains(spec, "=") {
		b.container.Resources.Limits[text(spec)] = "1"
		return nil
	}
	parts := strings.Split(spec, ":")
	permissions := "rwm"
	if last := parts[len(parts)-1]; len(parts) > 1 && last != "" && strings.Trim(last, "rwm") == "" {
		permissions = last
		parts = parts[:len(parts)-1]
	}
	if len(parts) > 2 || !strings.Contains(permissions, "r") {
		return errors.New("expected HOST_PATH[:PATH][:PERMISSIONS], with the permissions r, rw or rwm")
	}
	if getDeviceDirPattern().MatchString(parts[0]) {
		return errors.New("this is a directory; add each of its device nodes with its own --device, as in --device /dev/dri/renderD128")
	}
	pathType := pod.HostPathCharDevice
	if getBlockDevicePattern().MatchString(parts[0]) {
		pathType = pod.HostPathBlockDevice
	}
	source, err := newHostPathVolume(parts[0], pathType)
	if err != nil {
		return err
	}
	_, err = b.addMount(source, volumeMount{MountPath: text(parts[len(parts)-1]), ReadOnly: !strings.Contains(permissions, "w")})
	return err
}
