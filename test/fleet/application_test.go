//go:build linux

package fleet

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/api/compute/v1"

	"berth/internal/fleet/gce"
	"berth/internal/intent/manifest"
	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/consul"
	"berth/test/testutil/fakecloud"
	"berth/test/testutil/fakecompute"
	"berth/test/testutil/fakegoogle"
	"berth/test/testutil/fakesecrets"
	"berth/test/testutil/gpg"
	"berth/test/testutil/registry"
	"berth/test/testutil/vm"
)

// shopCompose has a health check that passes only if it receives the password. Its web service never becomes healthy with the
// password "broken".
const shopCompose = `x-common: &common
  image: ${IMAGE}
  command: [sh, -c, "trap exit TERM; sleep 9999 & wait"]
  x-berth: {min_ready: 0s, deletion_grace: 0s, ready_deadline: 90s}
services:
  db:
    <<: *common
    environment: [DB_PASSWORD]
    healthcheck: {test: "test \"$$DB_PASSWORD\" = '${DB_PASSWORD}'", interval: 1s}
  web:
    <<: *common
    command: sh -c 'test "$$0" != broken || exit 3; trap exit TERM; sleep 9999 & wait' ${WEB_PASSWORD}
    env_file: .env.web
    healthcheck: {test: 'test "${WEB_PASSWORD}" != broken', interval: 1s}
    depends_on: {db: {condition: service_healthy}}
    secrets: [token]
    volumes: ["./site:/site:ro"]
secrets:
  token: {file: token.txt}
`

// shopProject is a Compose project on a workstation, whose secrets go to a fake Secret Manager that agents can read.
type shopProject struct {
	*workstation
	cloud *fakecloud.Cloud
	dir   string
	image string
}

func newShopProject(t *testing.T) *shopProject {
	images := registry.New(t)
	images.PushBusybox(t, "app:latest", registry.Busybox{})
	cloud := fakecloud.New(t, fakecompute.Options{ProjectMetadata: map[string]string{"enable-guest-attributes": "TRUE"}})
	fakegoogle.Serve(t, map[string]http.Handler{fakesecrets.Host: cloud.Secrets})
	p := &shopProject{newWorkstation(t, cloud.Env...), cloud, filepath.Join(t.TempDir(), "shop"), images.Ref("app:latest")}
	testutil.RequireNoError(t, os.MkdirAll(filepath.Join(p.dir, "site"), 0o700))
	p.writeProjectFile("compose.yaml", shopCompose)
	p.writeProjectFile(".env.web", "SESSION_KEY=hunter-session\r\n")
	p.writeProjectFile("token.txt", "hunter-token\n")
	p.writeProjectFile("site/index.html", "costs $5  \n")
	p.setWebPassword("hunter-web-1")
	return p
}

func (p *shopProject) writeProjectFile(name, content string) {
	testutil.RequireNoError(p.t, os.WriteFile(filepath.Join(p.dir, name), []byte(content), 0o600))
}

func (p *shopProject) setWebPassword(password string) {
	p.writeProjectFile(".env", fmt.Sprintf("IMAGE=%s\nDB_PASSWORD='hunter $db'\nWEB_PASSWORD=%s\n", p.image, password))
}

func (p *shopProject) countVersions() int {
	count := 0
	for _, payloads := range p.cloud.Secrets.ListPayloads() {
		count += len(payloads)
	}
	return count
}

// getRunNumbers returns the run numbers of db and web.
func getRunNumbers(agent *vm.VM) [2]int {
	return [2]int{testutil.MustGet(agent.GetStatus("shop-db")).RunNumber, testutil.MustGet(agent.GetStatus("shop-web")).RunNumber}
}

func TestApplication_SignedProjectThroughMetadata(t *testing.T) {
	vm.RunIsolated(t, func() {
		p := newShopProject(t)
		key := gpg.New(t, "Deploys <deploys@example.com>")
		p.env = append(p.env, "GNUPGHOME="+key.GetHomeDir(), "PATH="+os.Getenv("PATH"))
		agent := vm.New(t)
		agent.Config = "[trust]\nkeyring = " + gpg.WriteKeyring(t, key) + "\n"
		testutil.RequireNoError(t,
			p.cloud.Compute.AddInstance(fakecompute.Instance{Name: "default-scopes", Zone: zone, Guest: &fakecompute.SimulatedGuest{}}),
			p.cloud.Compute.AddInstance(fakecompute.Instance{
				Name: "node-0", Zone: zone, Guest: agent.Metadata, Machine: fakecompute.Machine{Scopes: []string{compute.CloudPlatformScope}},
				Metadata: map[string]string{"enable-guest-attributes": "TRUE"},
			}))
		agent.StartAgent()

		p.runBerth(1, "apply", p.dir, "--instance", "default-scopes").assertOutput("--scopes cloud-platform", "--inline-env")
		p.runBerth(0, "apply", p.dir, "--instance", "node-0", "--dry-run").assertOutput("would add a version", "of application shop")
		testutil.AssertEqual(t, "versions before a deploy", p.countVersions(), 0)

		p.runBerth(0, "apply", p.dir, "--instance", "node-0", "--sign", "deploys@example.com", "--timeout", "2m").
			assertOutput("proven in every pod", "1 done")
		value := p.cloud.Compute.GetMetadata(zone, "node-0")["berth-app-shop"]
		testutil.AssertContains(t, value, "BEGIN PGP SIGNED MESSAGE", "costs $5", "app:latest@sha256:")
		testutil.AssertEqual(t, "a password is in metadata", strings.Contains(value, "hunter"), false)
		testutil.AssertContains(t, agent.ExecShell("shop-web", `cat /site/index.html /run/secrets/token; echo "[$SESSION_KEY]"`),
			"costs $5  \nhunter-token\n[hunter-session]")
		for secret := range p.cloud.Secrets.ListPayloads() {
			testutil.AssertDeepEqual(t, p.cloud.Secrets.ListMembers(secret, gce.AccessorRole),
				[]string{"serviceAccount:" + fakecompute.DefaultServiceAccount})
		}

		// The output is the value of the key without its signature, so it has the same specs.
		output := p.runBerth(0, "apply", p.dir, "--output", "-").stdout
		testutil.AssertEqual(t, "versions after an unchanged project", p.countVersions(), 3)
		testutil.AssertEqual(t, "member count", len(testutil.MustGet(manifest.ParseApplication("berth-app-shop", output)).Members), 2)
		testutil.AssertContains(t, value, output)

		tampered := strings.Replace(value, "costs $5", "costs $6", 1)
		testutil.RequireNoError(t, p.cloud.Compute.SetMetadataKey(zone, "node-0", "berth-app-shop", tampered))
		agent.WaitForUpdate("shop-web", pod.ComputeHash(tampered), pod.UpdateRejected)
	})
}

func TestApplication_FleetCommands(t *testing.T) {
	vm.RunIsolated(t, func() {
		p := newShopProject(t)
		server := consul.New(t)
		p.env = append(p.env, "CONSUL_HTTP_ADDR="+server.Address)
		agent := startConsulNode(t, server, 0)
		assertLaunches := func(description string, before [2]int, dbLaunches, webLaunches int) [2]int {
			t.Helper()
			after := getRunNumbers(agent)
			testutil.AssertEqual(t, "runs of db and web after "+description, after, [2]int{before[0] + dbLaunches, before[1] + webLaunches})
			return after
		}

		p.runBerth(0, "apply", p.dir, "--node", "node-0")
		runs := getRunNumbers(agent)
		p.runBerth(0, "rollout", p.dir, "--consul").assertOutput("No node was changed")
		testutil.AssertEqual(t, "versions after an unchanged project", p.countVersions(), 3)

		p.setWebPassword("hunter-web-2")
		p.runBerth(0, "rollout", p.dir, "--consul").assertOutput("added version 2 to secret berth-shop-web-")
		runs = assertLaunches("a change of web's password", runs, 0, 1)
		p.runBerth(0, "rollback", "shop", "--consul").assertOutput("pod shop-web: rolled back")
		p.runBerth(0, "rollback", "shop", "--consul").assertOutput("nothing to roll back")
		runs = assertLaunches("a rollback", runs, 0, 1)
		p.runBerth(1, "status", "shop", "--consul", "--wait").assertOutput("application shop: pod shop-web: RolledBack", "shop-db")
		p.runBerth(0, "retry", "shop", "--consul")
		runs = assertLaunches("a retry", runs, 0, 1)
		p.runBerth(0, "rollout", "--restart", "shop", "--consul")
		runs = assertLaunches("a restart", runs, 1, 1)

		goodValue := getConsulValue(t, server, "intent/node-0/berth-app-shop")
		p.setWebPassword("broken")
		p.runBerth(1, "rollout", p.dir, "--consul", "--undo").assertOutput("1 failed; then 1 undone", "application shop: pod shop-web: ")
		testutil.AssertEqual(t, "value after the undo", getConsulValue(t, server, "intent/node-0/berth-app-shop"), goodValue)
		testutil.AssertEqual(t, "run of db after the undo", getRunNumbers(agent)[0], runs[0])
		p.runBerth(0, "status", "--consul", "--wait")

		p.runBerth(1, "delete", "shop-db", "--consul").assertOutput("belongs to application shop")
		p.runBerth(0, "delete", "shop", "--consul").assertOutput("delete application shop: 1 done")
		keys, _, err := server.Client.KV().Keys("intent/", "", nil)
		testutil.RequireNoError(t, err)
		testutil.AssertEqual(t, "keys after the delete", strings.Join(keys, " "), "")
	})
}

func TestApplication_RefusedProjects(t *testing.T) {
	vm.RunIsolated(t, func() {
		p := newShopProject(t)
		p.runBerth(0, "validate", p.dir).assertOutput("key: berth-app-shop", "secrets: 3", "pod shop-web\n    Overlap:  yes")

		p.writeProjectFile("compose.yaml.asc", gpg.New(t, "Deploys <deploys@example.com>").Clearsign(shopCompose))
		p.runBerth(1, "validate", filepath.Join(p.dir, "compose.yaml.asc")).assertOutput("that its signature does not cover", "--sign")

		p.writeProjectFile("site/video.txt", strings.Repeat("v", 600<<10))
		p.writeProjectFile("site/image.txt", strings.Repeat("i", 100<<10))
		p.runBerth(1, "apply", p.dir, "--output", "-").assertOutput("the limit is 256 KiB", "video.txt (600 KiB)", "image.txt (100 KiB)")
		testutil.AssertEqual(t, "versions after a refusal", p.countVersions(), 0)
	})
}
