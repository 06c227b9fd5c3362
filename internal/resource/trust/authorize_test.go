package trust

import (
	"testing"

	"berth/internal/pod"
	"berth/test/testutil/gpg"
)

const deployPolicy = `
groups:
  admins: [ops@example.com]
  devs: [Dev@Example.com]
apps:
  root: [admins]
  web: [devs]
  1000: [devs]
`

func TestAuthorize_DeployPolicy(t *testing.T) {
	policy := mustLoadPolicy(t, Options{
		KeyringPath:      gpg.WriteKeyring(t, gpg.New(t, opsUserID)),
		DeployPolicyPath: writeTempFile(t, "\ufeff"+toCRLF(deployPolicy)),
	})
	admin := Signer{Emails: []string{"ops@example.com"}}
	dev := Signer{Emails: []string{"a@example.com", "dev@example.com"}}
	newUnprivilegedSpec := func() *pod.Spec {
		return &pod.Spec{
			HostNetwork: true,
			Volumes:     []pod.Volume{{EmptyDir: &pod.EmptyDir{}}, {Files: &pod.Files{}}},
			Containers: []pod.Container{
				{
					Image:    "a",
					Security: pod.Security{UID: new(uint32(1000)), GID: new(uint32(0)), NoNewPrivileges: true},
					Ports:    []pod.Port{{HostPort: 8080}},
					Limits:   pod.Limits{Ulimits: []pod.Ulimit{{Name: "nofile", Hard: 65536}}, OOMScoreAdjustment: new(500)},
				},
				{Artifact: &pod.Artifact{}, Security: pod.Security{HostUser: "web"}},
			},
		}
	}
	if err := policy.Authorize(dev, newUnprivilegedSpec()); err != nil {
		t.Fatal(err)
	}
	assertPermanentError(t, policy.Authorize(admin, newUnprivilegedSpec()), `as user "1000"`)
	assertPermanentError(t, policy.Authorize(Signer{}, newUnprivilegedSpec()), "does not let")
	other := newUnprivilegedSpec()
	other.Home = &pod.Home{RunAs: "db"}
	assertPermanentError(t, policy.Authorize(dev, other), `as user "db"`)

	for name, escalate := range map[string]func(s *pod.Spec, image, artifact *pod.Container){
		"image's own user": func(_ *pod.Spec, c, _ *pod.Container) { c.Security.UID = nil },
		"image's account": func(_ *pod.Spec, c, _ *pod.Container) {
			c.Security = pod.Security{UserName: "web", NoNewPrivileges: true}
		},
		"uid 0":        func(_ *pod.Spec, c, _ *pod.Container) { c.Security.UID = new(uint32(0)) },
		"setuid":       func(_ *pod.Spec, c, _ *pod.Container) { c.Security.NoNewPrivileges = false },
		"privileged":   func(_ *pod.Spec, c, _ *pod.Container) { c.Security.Privileged = true },
		"capability":   func(_ *pod.Spec, c, _ *pod.Container) { c.Security.AddCaps = []string{"CAP_SETUID"} },
		"unconfined":   func(_ *pod.Spec, c, _ *pod.Container) { c.Security.SeccompUnconfined = true },
		"AppArmor":     func(_ *pod.Spec, c, _ *pod.Container) { c.Security.AppArmorProfile = pod.AppArmorUnconfined },
		"device":       func(_ *pod.Spec, c, _ *pod.Container) { c.Devices = []string{"a/b=0"} },
		"host device":  func(_ *pod.Spec, c, _ *pod.Container) { c.HostDevices = []pod.HostDevice{{HostPath: "/dev/sda"}} },
		"OOM score":    func(_ *pod.Spec, c, _ *pod.Container) { c.Limits.OOMScoreAdjustment = new(-1000) },
		"ulimit":       func(_ *pod.Spec, c, _ *pod.Container) { c.Limits.Ulimits = []pod.Ulimit{{Name: "rtprio", Hard: 99}} },
		"low port":     func(_ *pod.Spec, c, _ *pod.Container) { c.Ports[0].HostPort = 22 },
		"no user":      func(_ *pod.Spec, _, c *pod.Container) { c.Security.HostUser = "" },
		"host group":   func(_ *pod.Spec, _, c *pod.Container) { c.Security.Groups = []uint32{6} },
		"host gid":     func(_ *pod.Spec, _, c *pod.Container) { c.Security.GID = new(uint32(0)) },
		"host pids":    func(s *pod.Spec, _, _ *pod.Container) { s.HostPID = true },
		"sysctl":       func(s *pod.Spec, _, _ *pod.Container) { s.Sysctls = map[string]string{"a": "b"} },
		"firewall":     func(s *pod.Spec, _, _ *pod.Container) { s.Compat.OpenFirewall = true },
		"host path":    func(s *pod.Spec, _, _ *pod.Container) { s.Volumes[0] = pod.Volume{HostPath: &pod.HostPath{}} },
		"disk":         func(s *pod.Spec, _, _ *pod.Container) { s.Volumes[0] = pod.Volume{Disk: &pod.Disk{}} },
		"named volume": func(s *pod.Spec, _, _ *pod.Container) { s.Volumes[0] = pod.Volume{NamedVolume: "db"} },
	} {
		t.Run(name, func(t *testing.T) {
			spec := newUnprivilegedSpec()
			escalate(spec, &spec.Containers[0], &spec.Containers[1])
			assertPermanentError(t, policy.Authorize(dev, spec), "counts as root because")
			if err := policy.Authorize(admin, spec); err != nil {
				t.Error(err)
			}
		})
	}
}
