package compose

import (
	"strings"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
)

// mountedVolume is a mount and its volume, without the volume's name.
type mountedVolume struct {
	Mount  pod.Mount
	Volume pod.Volume
}

func listMountedVolumes(parsed result, service string) []mountedVolume {
	spec := parsed.specs[service]
	var mounted []mountedVolume
	for _, mount := range parsed.getContainer(service).Mounts {
		volume, _ := spec.FindVolume(mount.Volume)
		volume.Name = ""
		mount.Volume = ""
		mounted = append(mounted, mountedVolume{mount, volume})
	}
	return mounted
}

func newFilesVolume(files ...pod.File) pod.Volume { return pod.Volume{Files: &pod.Files{Items: files}} }

func TestParse_VolumesAndHostPaths(t *testing.T) {
	parsed := requireAccepted(t, formatService(`volumes:
  - data:/a:ro,z,nocopy
  - {type: volume, source: named, target: /b/, volume: {subpath: x}}
  - disk:/c
  - /srv/../var:/d:rslave
  - {type: bind, source: /etc/hosts, target: /e, bind: {create_host_path: false}}
  - /var/run/docker.sock:/f
  - {type: tmpfs, target: /g, tmpfs: {size: 1k, mode: 01777}}
tmpfs: /h:size=1m,exec
x-berth: {shared_volumes: [data, /c, /var]}
===
volumes:
  data:
  named: {name: other}
  disk: {driver: local, driver_opts: {type: none, o: bind, device: /mnt/disk}}
  unused: {driver: "${UNSET}"}`))
	assertWarnings(t, parsed, "line 10: services.web.volumes[5]: this needs Docker on the VM")
	testutil.AssertDeepEqual(t, listMountedVolumes(parsed, "web"), []mountedVolume{
		{pod.Mount{Path: "/a", ReadOnly: true, NoCopy: true}, pod.Volume{NamedVolume: "app_data", SeedFromImage: true}},
		{pod.Mount{Path: "/b", SubPath: "x"}, pod.Volume{NamedVolume: "other", SeedFromImage: true}},
		{pod.Mount{Path: "/c"}, pod.Volume{HostPath: &pod.HostPath{Path: "/mnt/disk", Type: pod.HostPathDirectory}}},
		{pod.Mount{Path: "/d", HostToContainerPropagation: true}, pod.Volume{HostPath: &pod.HostPath{Path: "/var"}}},
		{pod.Mount{Path: "/e"}, pod.Volume{HostPath: &pod.HostPath{Path: "/etc/hosts", Type: pod.HostPathExisting}}},
		{pod.Mount{Path: "/f"}, pod.Volume{HostPath: &pod.HostPath{Path: "/var/run/docker.sock", Type: pod.HostPathSocket}}},
	})
	container := parsed.getContainer("web")
	testutil.AssertDeepEqual(t, container.Tmpfs, []pod.TmpfsMount{
		{Path: "/g", Options: []string{"size=1024", "mode=1777"}}, {Path: "/h", Options: []string{"size=1m", "exec"}},
	})
	testutil.AssertDeepEqual(t, parsed.specs["web"].Policy.SharedVolumes, []string{"data", "disk", container.Mounts[3].Volume})
}

// The name locates stored data, so it must not change between releases.
func TestParse_AnonymousVolumesBelongToTheirService(t *testing.T) {
	parsed := requireAccepted(t, `
services:
  a: {image: a, volumes: [/var/data]}
  b: {image: a, volumes: [/var/data]}
  c: {image: a, volumes_from: ["a:ro"]}
  d: {image: a, volumes_from: [c]}
`)
	getName := func(service string) string { return parsed.specs[service].Volumes[0].NamedVolume }
	testutil.AssertEqual(t, "volume of a", getName("a"), "app_anonymous-data-d6fc7dd0c034")
	testutil.AssertEqual(t, "b shares the volume of a", getName("b") == getName("a"), false)
	testutil.AssertEqual(t, "volume of d", getName("d"), getName("a"))
	testutil.AssertEqual(t, "d mounts it read-only", parsed.getContainer("d").Mounts[0].ReadOnly, true)
}

func TestParse_RelativeBindMounts(t *testing.T) {
	parsed := requireAccepted(t, `
services:
  web:
    image: a
    volumes:
      - ./nginx.conf:/a:ro
      - ./nginx.conf:/b
      - ./html:/c:ro
      - ./conf:/d
      - ./data/uploads:/e:ro
      - ./keys:/f
      - ./missing.toml:/g.toml
  writer: {image: a, volumes: [./data/:/data]}
x-berth:
  files:
    nginx.conf: {text: $host}
    html: {directory: true}
    html/index.html: {text: hello}
    conf: {directory: true}
    conf/a: {text: a}
    keys: {directory: true}
    keys/a: {secret: "berth-secret://key#1"}
`)
	assertWarnings(t, parsed, "line 7: services.web.volumes[1]: changes to", "line 11: services.web.volumes[5]: changes to",
		`line 12: services.web.volumes[6]: "missing.toml" is not embedded, so it becomes a directory`)
	config := pod.File{Path: "nginx.conf", Mode: 0o644, Data: []byte("$host")}
	key := pod.File{Path: "a", Mode: 0o644, Secret: &pod.SecretRef{Name: "key", Key: "1"}}
	testutil.AssertDeepEqual(t, listMountedVolumes(parsed, "web"), []mountedVolume{
		{pod.Mount{Path: "/a", SubPath: "nginx.conf", ReadOnly: true}, newFilesVolume(config)},
		{pod.Mount{Path: "/b", SubPath: "nginx.conf"}, pod.Volume{Files: &pod.Files{Items: []pod.File{config}, Writable: true}}},
		{pod.Mount{Path: "/c", ReadOnly: true}, newFilesVolume(pod.File{Path: "index.html", Mode: 0o644, Data: []byte("hello")})},
		{pod.Mount{Path: "/d"}, pod.NewBindVolume("", "app", "conf", []pod.File{{Path: "a", Mode: 0o644, Data: []byte("a")}})},
		{pod.Mount{Path: "/e", ReadOnly: true}, pod.NewBindVolume("", "app", "data/uploads", nil)},
		{pod.Mount{Path: "/f"}, pod.Volume{Files: &pod.Files{Items: []pod.File{key}, Writable: true}}},
		{pod.Mount{Path: "/g.toml"}, pod.NewBindVolume("", "app", "missing.toml", nil)},
	})
}

func TestParse_ConfigsAndSecrets(t *testing.T) {
	parsed := requireAccepted(t, formatService(`configs: [inline, {source: script, target: /init.sh}, host]
secrets: [stored, {source: embedded, target: password, uid: "70", gid: "71", mode: "400"}]
===
configs:
  inline: {content: "a ${B:-b} $$c"}
  script: {file: ./bin/init.sh}
  host: {file: /etc/hosts}
secrets:
  stored: {external: true, name: api-key}
  embedded: {file: db.txt}
x-berth:
  files:
    bin/init.sh: {text: run, mode: 0700}
    db.txt: {secret: "berth-secret://db#2"}`))
	assertWarnings(t, parsed)
	newMount := func(path, subPath string) pod.Mount { return pod.Mount{Path: path, SubPath: subPath, ReadOnly: true} }
	testutil.AssertDeepEqual(t, listMountedVolumes(parsed, "web"), []mountedVolume{
		{newMount("/host", ""), pod.Volume{HostPath: &pod.HostPath{Path: "/etc/hosts", Type: pod.HostPathExisting}}},
		{newMount("/init.sh", "init.sh"), newFilesVolume(pod.File{Path: "init.sh", Mode: 0o555, Data: []byte("run")})},
		{newMount("/inline", "inline"), newFilesVolume(pod.File{Path: "inline", Mode: 0o444, Data: []byte("a b $c")})},
		{newMount("/run/secrets/password", "db.txt"), newFilesVolume(pod.File{
			Path: "db.txt", Mode: 0o400, UID: 70, GID: 71, Secret: &pod.SecretRef{Name: "db", Key: "2"},
		})},
		{newMount("/run/secrets/stored", "stored"), newFilesVolume(pod.File{
			Path: "stored", Mode: 0o444, Secret: &pod.SecretRef{Name: "api-key", Key: "latest"},
		})},
	})
}

func TestParse_AnEditChangesOnlyTheServicesThatUseIt(t *testing.T) {
	const text = `
services:
  web: {image: a, volumes: ["./site.conf:/site.conf:ro"], depends_on: [db]}
  db: {image: a, volumes: [data:/data]}
volumes: {data: }
x-berth: {files: {site.conf: {text: one}}}
`
	before := requireAccepted(t, text)
	after := requireAccepted(t, "# A comment moves every line.\n"+strings.Replace(text, "one", "two", 1))
	testutil.AssertDeepEqual(t, after.specs["db"], before.specs["db"])
	testutil.AssertEqual(t, "web is unchanged", new(after.specs["web"]).Hash() == new(before.specs["web"]).Hash(), false)
}

func TestParse_AnEmptyWritableFileIsKept(t *testing.T) {
	parsed := requireAccepted(t, `
services:
  proxy: {image: proxy, volumes: ["./acme.json:/acme.json"]}
  reader: {image: reader, volumes: ["./acme.json:/input.json:ro"]}
x-berth: {files: {acme.json: {text: "", mode: 0600}}}
`)
	assertWarnings(t, parsed)
	name := formatVolumeName("bind", "acme.json", "file")
	for _, service := range []string{"proxy", "reader"} {
		mount := parsed.getContainer(service).Mounts[0]
		testutil.AssertEqual(t, "subPath of "+service, mount.SubPath, "acme.json")
		testutil.AssertDeepEqual(t, parsed.specs[service].Volumes,
			[]pod.Volume{pod.NewFileBindVolume(name, "app", []pod.File{{Path: "acme.json", Mode: 0o600}})})
	}
}

func TestParse_RejectsAWritableDatabaseFile(t *testing.T) {
	const files = "x-berth: {files: {app.db: {base64: U1FMaXRlIGZvcm1hdCAzAA==}}}\n"
	requireAccepted(t, files+`services: {web: {image: web, volumes: ["./app.db:/app.db:ro"]}}`)
	testutil.AssertContains(t, requireRejected(t, files+`services: {web: {image: web, volumes: ["./app.db:/app.db"]}}`), "SQLite database")
}
