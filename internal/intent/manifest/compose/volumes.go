package compose

import (
	"bytes"
	"path"
	"slices"
	"strings"

	"berth/internal/intent/manifest/compose/embedded"
	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

// resolveMounts converts s.mounts to the volumes of the pod and the mounts of its container. It returns the name of the volume
// for each mount path and each bind source.
func (s *service) resolveMounts() map[string]string {
	volumeNames := map[string]string{}
	for _, request := range s.mounts {
		if request.kind == mountKindTmpfs {
			s.main.Tmpfs = append(s.main.Tmpfs, pod.TmpfsMount{Path: request.Path, Options: request.tmpfsOptions})
			continue
		}
		volume := s.project.resolveVolume(&request)
		if _, isPresent := s.spec.FindVolume(volume.Name); !isPresent {
			s.spec.Volumes = append(s.spec.Volumes, volume)
		}
		if volume.HostPath != nil {
			s.spec.Compat.WaitForBoot = true
		}
		request.Volume = volume.Name
		s.main.Mounts = append(s.main.Mounts, request.Mount)
		if request.kind == mountKindBind {
			volumeNames[request.source] = volume.Name
		}
	}
	for _, mount := range s.main.Mounts {
		volumeNames[mount.Path] = mount.Volume
	}
	return volumeNames
}

// resolveVolume returns the volume that request mounts. It sets request.SubPath for an embedded file.
func (p *project) resolveVolume(request *mountRequest) pod.Volume {
	switch {
	case request.kind == mountKindFile:
		return request.fileVolume
	case request.kind == mountKindVolume && request.source == "":
		// The name depends only on the service and the path, so that an update keeps the data.
		name := formatVolumeName("anonymous", request.Path, request.owner)
		return pod.Volume{Name: name, NamedVolume: p.formatDockerName(request.field, name), SeedFromImage: true}
	case request.kind == mountKindVolume:
		return p.resolveNamedVolume(request.field, request.source)
	case request.isRelativeBind():
		return p.resolveRelativeBind(request)
	}
	return resolveHostPath(*request)
}

var unsafeNamePattern = yamlnode.NewPattern(`[^A-Za-z0-9_.-]+`)

// formatVolumeName returns the name of a volume that the file does not name: the prefix, the base of volumePath for the reader,
// and a hash of volumePath and qualifier.
func formatVolumeName(prefix, volumePath, qualifier string) string {
	const maxBaseLength = 32
	base := unsafeNamePattern().ReplaceAllString(path.Base(volumePath), "-")
	return prefix + "-" + base[:min(len(base), maxBaseLength)] + "-" + pod.ComputeHash(volumePath+"\x00"+qualifier).Short()
}

// formatDockerName returns the name that Docker Compose gives the volume with the given key.
func (p *project) formatDockerName(field yamlnode.Value, key string) string {
	return podfield.ValidateName(field, string(p.application)+"_"+key)
}

func (p *project) resolveNamedVolume(field yamlnode.Value, key string) pod.Volume {
	if strings.Contains(key, "/") {
		field.Errorf("%s is not the name of a volume; start a relative path with ./", yamlnode.Quote(key))
	}
	declaration, ok := p.findDeclaration(p.volumes, field, key)
	if !ok {
		return pod.Volume{Name: key}
	}
	const remedy = "mount the filesystem on the VM, and use its path as a bind mount"
	if driver := declaration.Get("driver"); !slices.Contains([]string{"", "local", "default"}, driver.Text()) {
		driver.Errorf("%s is not supported: %s", yamlnode.Quote(driver.Text()), remedy)
	}
	if optionsField := declaration.Get("driver_opts"); !optionsField.IsEmpty() {
		options := optionsField.TextMap()
		if !slices.Contains([]string{"bind", "rbind", "bind,rw", "rw,bind"}, options["o"]) || !path.IsAbs(options["device"]) {
			optionsField.Errorf("not supported, except for o: bind with an absolute device; %s", remedy)
		}
		return pod.Volume{Name: key, HostPath: &pod.HostPath{Path: path.Clean(options["device"]), Type: pod.HostPathDirectory}}
	}
	name, isExternal := parseExternalName(declaration, key)
	if isExternal {
		declaration.Get("external").Warnf("the volume is created empty if the VM has none that is named %s", yamlnode.Quote(name))
	}
	if name == "" {
		name = p.formatDockerName(declaration.Value, key)
	}
	return pod.Volume{Name: key, NamedVolume: podfield.ValidateName(declaration.Get("name"), name), SeedFromImage: true}
}

func resolveHostPath(request mountRequest) pod.Volume {
	hostPath := &pod.HostPath{Path: request.source}
	switch {
	case !path.IsAbs(request.source):
		request.field.Errorf("not supported: ~ is a home directory on a workstation; write a path of the VM, or one relative to the Compose file")
	case path.Base(request.source) == "docker.sock":
		// The type prevents the creation of a directory at the socket's path.
		hostPath.Type = pod.HostPathSocket
		request.field.Warnf("this needs Docker on the VM, and Docker's API lists none of Berth's pods; reach services by their names instead")
	case request.mustExist:
		hostPath.Type = pod.HostPathExisting
	}
	return pod.Volume{Name: formatVolumeName("host", request.source, string(hostPath.Type)), HostPath: hostPath}
}

// recordWritableSource adds the source of request to p.writableDirectories or p.keptFiles if it belongs there.
func (p *project) recordWritableSource(request mountRequest) {
	if !request.isRelativeBind() || request.ReadOnly {
		return
	}
	switch entry, isEmbedded := p.files.Lookup(request.source); {
	case !isEmbedded || isKeepable(entry):
		p.writableDirectories = append(p.writableDirectories, request.source)
	case entry.IsDirectory || entry.Items[0].Secret != nil:
	case len(entry.Items[0].Data) == 0:
		p.keptFiles = append(p.keptFiles, request.source)
	case bytes.HasPrefix(entry.Items[0].Data, []byte(sqliteHeader)):
		request.field.Errorf("%s is an SQLite database, whose changes would be lost at each update and boot; "+
			"mount its directory or a named volume, or add :ro", yamlnode.Quote(request.source))
	}
}

// sqliteHeader is the start of every SQLite database file.
const sqliteHeader = "SQLite format 3\x00"

// isKeepable reports whether entry can be a directory on disk, where a secret must not be stored.
func isKeepable(entry embedded.Entry) bool {
	return entry.IsDirectory && !slices.ContainsFunc(entry.Items, func(file pod.File) bool { return file.Secret != nil })
}

// isWritten reports whether a service can write to source, to a directory that contains it, or to one inside it.
func (p *project) isWritten(source string) bool {
	return slices.ContainsFunc(p.writableDirectories, func(directory string) bool {
		_, isInside := embedded.CutDirectory(source, directory)
		_, isAround := embedded.CutDirectory(directory, source)
		return source == directory || isInside || isAround
	})
}

// resolveRelativeBind returns a kept directory or file if a service can write to the source, and otherwise the embedded files.
func (p *project) resolveRelativeBind(request *mountRequest) pod.Volume {
	source := request.source
	entry, isEmbedded := p.files.Lookup(source)
	items := p.copyFiles(request.field, entry.Items)
	if p.isWritten(source) && (!isEmbedded || isKeepable(entry)) {
		if !isEmbedded && hasFileLikeName(source) && path.Ext(source) == path.Ext(request.Path) {
			request.field.Warnf("%s is not embedded, so it becomes a directory; to mount a file, use berth apply, which embeds it",
				yamlnode.Quote(source))
		}
		return pod.NewBindVolume(formatVolumeName("bind", source, ""), p.application, source, items)
	}
	if !isEmbedded {
		reportMissingFile(request.field, source)
		return pod.Volume{}
	}
	if !entry.IsDirectory {
		request.SubPath = entry.Items[0].Path
	}
	if slices.Contains(p.keptFiles, source) {
		return pod.NewFileBindVolume(formatVolumeName("bind", source, "file"), p.application, items)
	}
	qualifier := ""
	if !request.ReadOnly {
		qualifier = "writable"
		request.field.Warnf("changes to %s last only until the pod is replaced; add :ro, or mount a directory without secrets to keep them",
			yamlnode.Quote(source))
	}
	return pod.Volume{Name: formatVolumeName("files", source, qualifier), Files: &pod.Files{Items: items, Writable: !request.ReadOnly}}
}

// hasFileLikeName reports whether source is named like a file, and not like a directory such as conf.d or .cache.
func hasFileLikeName(source string) bool {
	base := path.Base(source)
	return strings.HasSuffix(base, "file") || !slices.Contains([]string{"", ".", ".d", base}, path.Ext(base))
}
