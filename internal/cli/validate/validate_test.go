package validate

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"berth/test/testutil"

	"github.com/google/go-cmp/cmp"
)

func runValidate(stdin string, args ...string) (stdout, stderr string, err error) {
	var stdoutBuffer, stderrBuffer strings.Builder
	cmd := NewCommand()
	cmd.SilenceErrors = true
	cmd.SilenceUsage = true
	cmd.SetArgs(args)
	cmd.SetIn(strings.NewReader(stdin))
	cmd.SetOut(&stdoutBuffer)
	cmd.SetErr(&stderrBuffer)
	err = cmd.Execute()
	return stdoutBuffer.String(), stderrBuffer.String(), err
}

func TestValidate_JSON(t *testing.T) {
	for manifest, expectedJSON := range map[string]string{
		`kind: Pod
spec:
  nodeName: n
  initContainers: [{name: init, image: app}]
  containers:
  - name: web
    image: app
    command: [/web, $(URL)]
    args: [$(IP), $(TOKEN), $$(HOST)]
    envFrom: [{secretRef: {name: s}}]
    env:
    - {name: HOST, value: db}
    - {name: TOKEN, value: replaced}
    - {name: TOKEN, valueFrom: {secretKeyRef: {name: s, key: k}}}
    - {name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
    - {name: URL, value: "$(HOST)?a=$(TOKEN)"}
`: `{"containers": [
	{"name": "web", "argv": ["/web", "db?a=$(TOKEN)", "$(IP)", "$(TOKEN)", "$(HOST)"], "env": {"HOST": "db", "URL": "db?a=$(TOKEN)"}},
	{"name": "init", "argv": [], "env": {}}],
	"warnings": ["line 3: spec.nodeName: ignored: only a cluster can use it"]}`,

		"spec: {containers: [{image: app, args: [$(A)], env: [{name: A, value: 1.10}]}]}": `{
	"containers": [{"name": "container", "argv": ["$(A)"], "env": {"A": "1.10"}}], "warnings": []}`,

		`-----BEGIN PGP SIGNED MESSAGE-----
Hash: SHA256

id: shop
launchables: {web: {launchable_type: hoist, location: /web.tar.gz, env: {A: b}}}
-----BEGIN PGP SIGNATURE-----

AAAA
-----END PGP SIGNATURE-----
`: `{"containers": [{"name": "web", "argv": [], "env": {"A": "b"}}], "warnings": []}`,
	} {
		stdout, stderr, err := runValidate(manifest, "--json", "-")
		if err != nil || stderr != "" {
			t.Fatalf("%v: %s", err, stderr)
		}
		var got, expected map[string]any
		if err := json.Unmarshal([]byte(stdout), &got); err != nil {
			t.Fatal(err)
		}
		if err := json.Unmarshal([]byte(expectedJSON), &expected); err != nil {
			t.Fatal(err)
		}
		delete(got, "strategy") // TestValidate_Strategy checks it.
		if diff := cmp.Diff(expected, got); diff != "" {
			t.Error(diff)
		}
	}
}

func TestValidate_KeySelectsFormat(t *testing.T) {
	file := filepath.Join(t.TempDir(), "pod.yaml")
	if err := os.WriteFile(file, []byte("kind: Pod\nspec: {containers: [{image: app, \"\\e[2J\": 1}]}\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	stdout, stderr, err := runValidate("", "--key", "berth-container-declaration", file)
	if err != nil || !strings.HasPrefix(stdout, file+" is valid\n") ||
		!strings.Contains(stderr, `warning: line 2: spec.containers[0]."\x1b[2J": ignored`) {
		t.Errorf("as a declaration: %v, %q, %q", err, stdout, stderr)
	}
	stdout, _, err = runValidate("", "--json", file)
	expected := file + ` is not valid:
  line 2: spec.containers[0]."\x1b[2J": unknown field
  line 2: spec.containers[0].name: is required`
	if err == nil || err.Error() != expected || stdout != "" {
		t.Errorf("as a Pod: %v, %q", err, stdout)
	}
}

func TestValidate_PlainHTTP(t *testing.T) {
	newConfigFlag := func(text string) string {
		file := filepath.Join(t.TempDir(), "berth.cfg")
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return "--config=" + file
	}
	newArtifactPod := func(fields string) string {
		return "{kind: Pod, spec: {containers: [{name: a, command: [a], artifact: {" + fields + "}}]}}"
	}
	const url = "url: 'http://files.example/a.zip'"
	const p2Manifest = "{id: a, launchables: {a: {launchable_type: hoist, location: 'http://files.example/a.zip'}}}"
	for _, test := range []struct{ manifest, flag, expected string }{
		{newArtifactPod(url), "--json=false", "rejected"},
		{newArtifactPod(url + ", sha256: " + strings.Repeat("a", 64)), "--json=false", "valid"},
		{newArtifactPod("url: 'http://127.0.0.1:81/a.zip'"), "--json=false", "valid"},
		{newArtifactPod(url), newConfigFlag("[registry]\nplain_http = files.example"), "valid"},
		{p2Manifest, "--json=false", "warned"},
		{p2Manifest, newConfigFlag(""), "rejected"},
		{p2Manifest, newConfigFlag("[trust]\nkeyring = /k\nartifact_auth = build"), "valid"},
	} {
		_, stderr, err := runValidate(test.manifest, test.flag, "-")
		got := "valid"
		if err != nil && strings.Contains(err.Error(), "plain HTTP") {
			got = "rejected"
		} else if err != nil || stderr != "" {
			got = "warned"
		}
		if got != test.expected {
			t.Errorf("%s with %s: expected %s, got %s: %v %s", test.manifest, test.flag, test.expected, got, err, stderr)
		}
	}
}

func TestValidate_SizeLimits(t *testing.T) {
	newPaddedManifest := func(paddingKiB int) string {
		return "spec: {containers: [{image: app}]}\n" + strings.Repeat("#", paddingKiB<<10)
	}
	if _, stderr, err := runValidate(newPaddedManifest(300), "-"); err != nil || !strings.Contains(stderr, "only Consul") {
		t.Errorf("above the metadata limit: %v, %q", err, stderr)
	}
	if _, _, err := runValidate(newPaddedManifest(600), "-"); err == nil || !strings.Contains(err.Error(), "larger than the limit") {
		t.Errorf("above the manifest limit: %v", err)
	}
}

func TestValidate_Strategy(t *testing.T) {
	const manifest = `kind: Pod
metadata: {annotations: {ANNOTATIONS}}
spec:
  containers:
  - name: app
    image: shop
    ports: [{containerPort: 8000, hostPort: 8000}]
    readinessProbe: {httpGet: {port: 8000}}
    volumeMounts: [{name: uploads, mountPath: /uploads}]
  volumes: [{name: uploads, hostPath: {path: /srv/uploads}}]
`
	const blocker = "volumes[uploads].hostPath is writable; list it in berth/shared-volumes"
	for annotations, expectedAnswer := range map[string]string{"": "no, because " + blocker, "berth/shared-volumes: uploads": "yes\n"} {
		text := strings.Replace(manifest, "ANNOTATIONS", annotations, 1)
		stdout, stderr, err := runValidate(text, "-")
		if err != nil || stderr != "" {
			t.Fatalf("%v: %s", err, stderr)
		}
		for _, expected := range []string{"Overlap:  " + expectedAnswer, "Rollback: " + expectedAnswer, "VOLUME", "HEALTHCHECK"} {
			testutil.AssertContains(t, stdout, expected)
		}

		stdout, _, _ = runValidate(text, "--json", "-")
		var summary manifestSummary
		if err := json.Unmarshal([]byte(stdout), &summary); err != nil {
			t.Fatal(err)
		}
		isShared, strategy := annotations != "", summary.Strategy
		if strategy.Overlap != isShared || strategy.Rollback != isShared || strings.HasPrefix(strategy.RollbackBlocker, blocker) == isShared {
			t.Errorf("annotations %q: got %+v", annotations, strategy)
		}
	}
}
