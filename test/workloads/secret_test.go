//go:build linux

package workloads

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/fakegoogle"
	"berth/test/testutil/fakemetadata"
	"berth/test/testutil/fakesecrets"
	"berth/test/testutil/vm"
)

const secretPrefix = "projects/local-project/secrets/"

// serveSecrets serves hosts, and a fake Secret Manager that contains values and checks the VM's access token.
func (f fixture) serveSecrets(hosts map[string]http.Handler, values map[string]string) *fakesecrets.Server {
	f.RequireNoError(f.Metadata.SetInstanceAttribute(guestAttributesKey, "TRUE"))
	secrets := &fakesecrets.Server{}
	for name, value := range values {
		f.RequireNoError(secrets.AddVersion(secretPrefix+name, value))
	}
	hosts[fakesecrets.Host] = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if token := r.Header.Get("Authorization"); token != "" {
			f.assertOutput("Secret Manager authorization header", token, "Bearer "+fakemetadata.DefaultMachine().Token)
		}
		secrets.ServeHTTP(w, r)
	})
	fakegoogle.Serve(f.T, hosts)
	return secrets
}

// searchStateDir returns the lines of files in the state directory that contain text. grep exits with code 2 if the agent
// renames a temporary file during the search, so the search is then repeated. Matches of every attempt are returned.
func (f fixture) searchStateDir(text string) string {
	f.T.Helper()
	return testutil.RunShell(f.T, f.StateDir, `for attempt in 1 2 3 4 5; do
		if grep -raF -D skip -e "$1" . || test $? = 1; then exit 0; fi
	done; exit 1`, text)
}

// assertRedacted asserts that text appears in none of the status, events, guest attribute, logs and state directory.
func (f fixture) assertRedacted(text string) {
	f.T.Helper()
	attribute, _ := f.Metadata.GetGuestAttribute("berth/status")
	for location, content := range map[string]string{
		"status": f.RunBerth("status", "--json"), "events": f.RunBerth("events"), "the guest attribute": attribute,
		"the logs":            f.AgentLog() + f.SupervisorLog(),
		"the state directory": f.searchStateDir(text),
	} {
		if strings.Contains(content, text) {
			f.T.Errorf("secret found in %s: %.2000s", location, content)
		}
	}
}

const secretsManifest = `
kind: Pod
spec:
  hostNetwork: true
  containers:
  - name: c
    image: REGISTRY/box:1
    command: IDLE
    envFrom: [{secretRef: {name: settings}}]
    env: [{name: PASSWORD, valueFrom: {secretKeyRef: {name: db, key: latest}}}]
    volumeMounts: [{name: s, mountPath: /run/secrets}]
  volumes: [{name: s, secret: {secretName: settings}}]
`

func TestSecrets_RotateAndRollBack(t *testing.T) {
	runWithFixture(t, func(f fixture) {
		secrets := f.serveSecrets(map[string]http.Handler{}, map[string]string{"db": "s3cret-one", "settings": `{"TOKEN": "s3cret-token"}`})
		f.StartAgent()
		secrets.SetFault(fakesecrets.FaultMissingScope)
		good := f.declarePod("p", secretsManifest)
		f.AssertReason(f.waitForMessage("p", "cloud-platform"), pod.ReasonSecretUnavailable)
		secrets.SetFault(fakesecrets.FaultNone)
		f.assertOutput("versions", vm.ToJSON(f.WaitForReady("p", good).SecretVersions), `{"db":"1","settings":"1"}`)
		f.assertInContainer("p", "c", expectedOutputs{
			"touch /mark; echo $PASSWORD $TOKEN; cat /run/secrets/TOKEN": "s3cret-one s3cret-token s3cret-token",
			"stat -fc %T /run/secrets":                                   "tmpfs",
		})

		f.RequireNoError(secrets.AddVersion(secretPrefix+"db", "s3cret-two"))
		secrets.SetFault(fakesecrets.FaultMissingRole)
		output, _ := f.TryBerth("restart", "p")
		f.assertOutput("restart without access to the secret", output, "~roles/secretmanager.secretAccessor")
		f.assertInContainer("p", "c", expectedOutputs{"ls /mark; echo $PASSWORD": "/mark s3cret-one"})
		secrets.SetFault(fakesecrets.FaultNone)
		f.RunBerth("restart", "p")
		f.assertOutput("versions", vm.ToJSON(f.WaitForReady("p", good).SecretVersions), `{"db":"2","settings":"1"}`)
		f.assertInContainer("p", "c", expectedOutputs{"echo $PASSWORD": "s3cret-two"})

		// The next revision fails only after the agent has restarted and Secret Manager is unavailable. It never becomes
		// ready, so it cannot be proven before that.
		bad := f.declarePod("p", strings.Replace(secretsManifest, "IDLE", `[sh, -c, 'trap "exit 1" TERM; echo up; sleep 600 & wait']
    readinessProbe: {exec: {command: ["false"]}}`, 1))
		f.WaitForLog("up", "p")
		secrets.SetFault(fakesecrets.FaultUnavailable)
		f.KillAgent()
		f.StartAgent()
		f.WaitUntil(func() error {
			f.TryBerth("exec", "p", "--", "sh", "-c", "grep -q 'exit 1' /proc/1/cmdline && kill 1")
			if s, err := f.GetStatus("p"); err != nil || s.IntentHash != bad || s.Update != pod.UpdateRolledBack {
				return fmt.Errorf("%s: %w", vm.ToJSON(s), err)
			}
			return nil
		})
		f.assertOutput("versions", vm.ToJSON(f.WaitForReady("p", good).SecretVersions), `{"db":"2","settings":"1"}`)
		f.assertInContainer("p", "c", expectedOutputs{"echo $PASSWORD; cat /run/secrets/TOKEN": "s3cret-two s3cret-token"})
		f.assertRedacted("s3cret-")
	})
}

func TestSecrets_RedactedInFailures(t *testing.T) {
	runWithEachRuntime(t, func(f fixture) {
		f.serveSecrets(map[string]http.Handler{}, map[string]string{"db": `s3cret-"it's" <a> b/c`})
		f.StartAgent()
		const printSecret = `{exec: {command: [sh, -c, 'echo $S; exit 1']}`
		for name, fields := range map[pod.Name]string{
			"command": "command: [/$(S)]",
			"hook":    "command: IDLE, lifecycle: {postStart: " + printSecret + "}}",
			"probe":   "command: IDLE, readinessProbe: " + printSecret + ", timeoutSeconds: 20}",
			"subpath": "command: IDLE, volumeMounts: [{name: v, mountPath: /v, subPathExpr: passwd/$(S)}]",
			"late": "command: IDLE, volumeMounts: [{name: v, mountPath: /v, subPathExpr: passwd/$(S)}]}], initContainers: [{" +
				"name: i, image: REGISTRY/box:1, command: ['true'], volumeMounts: [{name: v, mountPath: /v}]",
		} {
			f.writeFile("etc/passwd", "")
			f.declarePod(name, `{kind: Pod, spec: {hostNetwork: true, volumes: [{name: v, hostPath: {path: DIR/etc}}], containers: [{
name: c, image: REGISTRY/box:1, env: [{name: S, valueFrom: {secretKeyRef: {name: db, key: latest}}}], `+fields+`}]}}`)
			expectedMessages := map[pod.Name]string{"command": "program's name", "hook": "exit code 1", "probe": "exit code 1"}
			f.waitForMessage(name, cmp.Or(expectedMessages[name], "[secret]"))
		}
		f.WaitUntil(func() error {
			if attribute, _ := f.Metadata.GetGuestAttribute("berth/status"); !strings.Contains(attribute, "[secret]") {
				return fmt.Errorf("no redacted secret in the guest attribute %s", attribute)
			}
			return nil
		})
		f.assertRedacted("s3cret-")
	})
}

// authProxy is a registry proxy with token authentication. It issues a token if allow accepts the credentials, and records
// all credentials that it receives.
type authProxy struct {
	registry            string
	allow               func(user, password string) bool
	mu                  sync.Mutex
	receivedCredentials string
}

func (p *authProxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	user, password, _ := r.BasicAuth()
	bearer := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	p.mu.Lock()
	p.receivedCredentials += password + bearer
	p.mu.Unlock()
	switch {
	case r.URL.Path == "/token" && p.allow(user, password):
		fmt.Fprint(w, `{"token": "granted"}`)
	case bearer == "granted":
		httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: p.registry}).ServeHTTP(w, r)
	default:
		w.Header().Set("WWW-Authenticate", `Bearer realm="https://`+r.Host+`/token",service="registry"`)
		w.WriteHeader(http.StatusUnauthorized)
	}
}

func TestImage_RegistryCredentials(t *testing.T) {
	runWithFixture(t, func(f fixture) {
		token := fakemetadata.DefaultMachine().Token
		requirePassword := func(password string) *authProxy {
			return &authProxy{registry: f.Registry().Host, allow: func(_, got string) bool { return got == password }}
		}
		lookAlike := requirePassword(token)
		login := base64.StdEncoding.EncodeToString([]byte("me:s3cret-login"))
		f.serveSecrets(map[string]http.Handler{
			"us-docker.pkg.dev": requirePassword(token), "gcr.io": requirePassword(token), "public.gcr.io": requirePassword(""),
			"us-docker.pkg.dev.example": lookAlike, "notgcr.io": lookAlike, "private.example": requirePassword("s3cret-login"),
		}, map[string]string{"login": `{"auths": {"private.example": {"auth": "` + login + `"}}}`})
		newManifest := func(host, extraFields string) string {
			return `{kind: Pod, spec: {hostNetwork: true, containers: [{name: c, image: "` + host + `/box:1", command: IDLE}], ` + extraFields + `}}`
		}
		f.StartAgent()
		f.deployPod("artifact-registry", newManifest("us-docker.pkg.dev", ""))
		f.deployPod("gcr", newManifest("gcr.io", ""))
		for name, host := range map[pod.Name]string{"suffix": "us-docker.pkg.dev.example", "prefix": "notgcr.io", "private": "private.example"} {
			f.WaitForUpdate(name, f.declarePod(name, newManifest(host, "")), pod.UpdateRetrying)
		}
		f.deployPod("private", newManifest("private.example", "imagePullSecrets: [{name: login}]"))
		for _, text := range []string{"s3cret-", login, token} {
			f.assertRedacted(text)
		}
		lookAlike.mu.Lock()
		f.assertOutput("credentials sent to look-alike hosts", lookAlike.receivedCredentials, "")
		lookAlike.mu.Unlock()

		f.KillAgent()
		withoutAccount := fakemetadata.DefaultMachine()
		withoutAccount.Token = ""
		withoutAccount.Scopes = nil
		f.Metadata.SetMachine(withoutAccount)
		f.StartAgent()
		f.deployPod("public", newManifest("public.gcr.io", ""))
		f.declarePod("secrets", secretsManifest)
		f.waitForMessage("secrets", "service account")
	})
}
