//go:build linux

// Package notesapp deploys examples/application, unchanged, to a simulated VM with berth apply. The VM's registry acts as a mirror
// of Docker Hub, and has the images that scripts/test-images builds.
package notesapp

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/fakecloud"
	"berth/test/testutil/fakecompute"
	"berth/test/testutil/fakegoogle"
	"berth/test/testutil/fakesecrets"
	"berth/test/testutil/lan"
	"berth/test/testutil/load"
	"berth/test/testutil/registry"
	"berth/test/testutil/vm"
)

// The settings of the deployment.
const (
	Name     = "notes"
	Key      = pod.KeyApplicationPrefix + Name
	Password = "correct-horse-battery"
	// Domain is below .localhost, for which Caddy uses its internal authority.
	Domain = "notes.localhost"
	// HTTPSPort is not 443, on which the fake Secret Manager listens.
	HTTPSPort = "8443"
	// BadRelease is the release whose server exits at its start. Releases 1 and 2 work.
	BadRelease = 3

	instanceName = "vm-1"
	// timeout bounds a wait that spans several pods. It is not a performance requirement.
	timeout = 5 * time.Minute
)

// The pods of the application.
const (
	Caddy    pod.Name = Name + "-caddy"
	Web      pod.Name = Name + "-web"
	Migrate  pod.Name = Name + "-migrate"
	Database pod.Name = Name + "-db"
	Redis    pod.Name = Name + "-redis"
	Backup   pod.Name = Name + "-backup"
)

// override shortens the time until a revision is proven, and leaves everything else as the example has it.
const override = `services:
  caddy: {x-berth: {min_ready: 0s}}
  db: {x-berth: {min_ready: 0s}}
  redis: {x-berth: {min_ready: 0s}}
  web: {x-berth: {min_ready: 1s}}
  backup: {x-berth: {schedule: %q}}
`

// Application is the example's project directory on a workstation, and the VM that it is deployed to.
type Application struct {
	*vm.VM
	// Peer is another machine on the VM's network.
	Peer lan.Namespace

	compute        *fakecompute.Server
	projectDir     string
	workstationEnv []string
	rootCAs        *x509.CertPool
}

// New configures v, whose agent must not be running yet, and pushes the images. backupSchedule replaces that of the example.
func New(v *vm.VM, peer lan.Namespace, backupSchedule string) *Application {
	v.T.Helper()
	a := &Application{VM: v, Peer: peer, projectDir: v.T.TempDir()}
	v.RequireNoError(os.CopyFS(a.projectDir, os.DirFS(filepath.Join(testutil.RepositoryRoot(), "examples", "application"))))
	a.writeProjectFile("compose.override.yaml", fmt.Sprintf(override, backupSchedule))

	cloud := fakecloud.New(v.T, fakecompute.Options{})
	v.RequireNoError(cloud.Compute.AddInstance(fakecompute.Instance{
		Name: instanceName, Zone: fakecloud.Zone, Metadata: map[string]string{"enable-guest-attributes": "TRUE"}, Guest: v.Metadata,
		Machine: fakecompute.Machine{Scopes: []string{"https://www.googleapis.com/auth/cloud-platform"}},
	}))
	fakegoogle.Serve(v.T, map[string]http.Handler{fakesecrets.Host: cloud.Secrets})
	a.compute = cloud.Compute
	a.workstationEnv = append([]string{"HOME=" + v.T.TempDir(), "GCE_METADATA_HOST=127.0.0.1:1"}, cloud.Env...)

	v.Config += "[registry]\nmirrors = " + v.Registry().Host + "\n"
	for fixture, reference := range map[string]string{"caddy": "caddy:2", "postgres": "postgres:18", "redis": "redis:8"} {
		image, err := registry.LoadFixture(fixture)
		v.RequireNoError(err)
		_, err = v.Registry().Push("library/"+reference, image)
		v.RequireNoError(err)
	}
	return a
}

func (a *Application) writeProjectFile(name, content string) {
	a.RequireNoError(os.WriteFile(filepath.Join(a.projectDir, name), []byte(content), 0o600))
}

// pushRelease pushes the web application's image with the given release number, and returns its reference.
func (a *Application) pushRelease(release int) string {
	image, err := registry.LoadFixture(Name)
	a.RequireNoError(err)
	file, err := image.ConfigFile()
	a.RequireNoError(err)
	file.Config.Env = []string{"RELEASE=" + strconv.Itoa(release)}
	if release == BadRelease {
		file.Config.Cmd = []string{"start"}
	}
	image, err = mutate.Config(image, file.Config)
	a.RequireNoError(err)
	nameAndTag := Name + ":" + strconv.Itoa(release)
	_, err = a.Registry().Push(nameAndTag, image)
	a.RequireNoError(err)
	return a.Registry().Ref(nameAndTag)
}

// Apply names release in .env, runs berth apply, and waits until the web service has the update state expected and the others are
// current.
func (a *Application) Apply(release int, expected pod.UpdateState) {
	a.T.Helper()
	a.writeProjectFile(".env",
		fmt.Sprintf("DOMAIN=%s\nHTTPS_PORT=%s\nNOTES_IMAGE=%s\nDB_PASSWORD=%s\n", Domain, HTTPSPort, a.pushRelease(release), Password))
	intentHash := pod.ComputeHash(a.writeKey())
	a.waitForPod(Web, func(status pod.Status) bool { return status.IntentHash == intentHash && status.Update == expected })
	for _, name := range []pod.Name{Database, Redis, Migrate, Caddy} {
		a.waitForPod(name, func(status pod.Status) bool {
			return status.IntentHash == intentHash && status.Update == pod.UpdateCurrent
		})
	}
}

// writeKey runs berth apply until it has changed the key, and returns the new value. The command would take up to 20 s more to read
// the result from the guest attribute. The tests of apply cover that.
func (a *Application) writeKey() (value string) {
	a.T.Helper()
	previousValue := a.GetKeyValue()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	// Pinning would resolve the tags at Docker Hub.
	cmd := exec.CommandContext(ctx, a.CLIBinary, "apply", "compose.yaml", "--instance", instanceName, "--no-pin")
	cmd.Dir = a.projectDir
	cmd.Env = append(os.Environ(), a.workstationEnv...)
	outputs := make(chan string, 1)
	go func() {
		output, err := cmd.CombinedOutput()
		outputs <- fmt.Sprintf("%v\n%s", err, output)
	}()
	a.WaitForCondition("berth apply to write the key", func() bool {
		hasExited := len(outputs) > 0
		value = a.GetKeyValue()
		if hasExited && value == previousValue {
			a.T.Fatalf("berth apply did not write the key: %s", <-outputs)
		}
		return value != previousValue
	})
	cancel()
	<-outputs
	return value
}

func (a *Application) waitForPod(name pod.Name, predicate func(pod.Status) bool) {
	a.T.Helper()
	testutil.WaitUntil(a.T, timeout, func() error {
		status, err := a.GetStatus(name)
		if err == nil && !predicate(status) {
			err = fmt.Errorf("unexpected pod status %s", vm.ToJSON(status))
		}
		return err
	})
}

// WaitForServices waits until every long-running service is ready.
func (a *Application) WaitForServices() {
	a.T.Helper()
	for _, name := range []pod.Name{Database, Redis, Web, Caddy} {
		a.waitForPod(name, func(status pod.Status) bool { return status.Ready })
	}
}

// GetKeyValue returns the value of the application's metadata key.
func (a *Application) GetKeyValue() string {
	return a.compute.GetMetadata(fakecloud.Zone, instanceName)[Key]
}

// NewClient returns a client on the peer that verifies Caddy's certificate. The first call waits for Caddy's root certificate.
func (a *Application) NewClient(keepAlive bool) load.Client {
	a.T.Helper()
	if a.rootCAs == nil {
		a.rootCAs = x509.NewCertPool()
		a.WaitUntil(func() error {
			output, _ := a.TryBerth("exec", string(Caddy), "--", "cat", "/data/caddy/pki/authorities/local/root.crt")
			if !a.rootCAs.AppendCertsFromPEM([]byte(output)) {
				return errors.New("read Caddy's root certificate: " + output)
			}
			return nil
		})
	}
	return load.Client{
		Namespace: a.Peer, URL: "https://" + Domain + "/", Address: net.JoinHostPort(lan.HostIP, HTTPSPort), RootCAs: a.rootCAs,
		KeepAlive: keepAlive, Interval: 20 * time.Millisecond,
	}
}

// FormatPage returns the body of the page that release serves for notes.
func FormatPage(release int, notes ...string) string {
	return strings.Join(append([]string{"release " + strconv.Itoa(release)}, notes...), "\n- ")
}

// WaitForPage waits until a request through Caddy returns expected.
func (a *Application) WaitForPage(expected string) {
	a.T.Helper()
	client := a.NewClient(false)
	testutil.WaitUntil(a.T, timeout, func() error {
		body, err := client.Get(context.Background())
		if err == nil && body != expected {
			err = fmt.Errorf("got the page %q, expected %q", body, expected)
		}
		return err
	})
}

// AddNote posts a note through Caddy.
func (a *Application) AddNote(body string) {
	a.T.Helper()
	client := a.NewClient(false)
	response, err := client.NewHTTPClient().PostForm(client.URL+"notes", url.Values{"body": {body}})
	a.RequireNoError(err)
	defer response.Body.Close()
	testutil.AssertEqual(a.T, "status of POST /notes", response.StatusCode, http.StatusOK)
}

// RunSQL runs statement in the database, and returns its rows.
func (a *Application) RunSQL(statement string) string {
	a.T.Helper()
	return a.RunBerth("exec", string(Database), "--", "psql", "--username=postgres", "--no-align", "--tuples-only", "--command", statement)
}

// ListBackups returns the paths of the complete dumps, oldest first.
func (a *Application) ListBackups() []string {
	a.T.Helper()
	return regexp.MustCompile(`/backups/\w+\.dump`).FindAllString(a.ExecShell(Database, "echo /backups/*"), -1)
}

// RestoreBackup replaces the contents of the database with the dump at path, as the guide says.
func (a *Application) RestoreBackup(path string) {
	a.T.Helper()
	a.RunBerth("exec", string(Database), "--",
		"pg_restore", "--username=postgres", "--dbname=postgres", "--clean", "--single-transaction", path)
}
