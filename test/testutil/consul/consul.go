// Package consul runs real Consul agents for tests. Each agent has its own loopback address and is killed when its test
// ends.
package consul

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"berth/test/testutil"
)

// RootToken is the ACL management token of a server from NewSecure.
const RootToken = "5f1b7a52-0c1d-4c56-9d5e-3a4f6b8c9d01"

const commonConfig = `
bind_addr = "%[1]s"
client_addr = "%[1]s"
node_name = "consul-%[2]s"
disable_update_check = true
disable_coordinates = true
connect { enabled = false }
log_level = "warn"
ports { dns = -1, grpc = -1 }
`

// Agent is one Consul process.
type Agent struct {
	// Address is the address of the HTTP API. Client is a client for it that uses RootToken.
	Address string
	Client  *api.Client
	// CAFile, CertFile and KeyFile are the TLS files for clients of a server from NewSecure.
	CAFile, CertFile, KeyFile string

	ip, dir string
	args    []string
	cmd     *exec.Cmd
}

func newAgent(t testing.TB) *Agent {
	ip := fmt.Sprintf("127.%d.%d.%d", 1+rand.N(250), rand.N(250), 1+rand.N(250))
	return &Agent{Address: ip + ":8500", ip: ip, dir: t.TempDir()}
}

// New starts a single in-memory server. Each of settings is a line of HCL.
func New(t testing.TB, settings ...string) *Agent {
	t.Helper()
	a := newAgent(t)
	a.startAgent(t, strings.Join(settings, "\n"), "-dev")
	a.waitForReady(t)
	return a
}

// NewSecure is like New, with default-deny ACLs and an API that requires TLS with a client certificate.
func NewSecure(t testing.TB) *Agent {
	t.Helper()
	a := newAgent(t)
	for _, args := range []string{"ca create", "cert create -server -additional-ipaddress=" + a.ip, "cert create -cli"} {
		cmd := newCommand(append([]string{"tls"}, strings.Fields(args)...)...)
		cmd.Dir = a.dir
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("consul tls %s: %v\n%s", args, err, out)
		}
	}
	getPEMPath := func(name string) string { return filepath.Join(a.dir, name+".pem") }
	a.Address = "https://" + a.ip + ":8501"
	a.CAFile = getPEMPath("consul-agent-ca")
	a.CertFile = getPEMPath("dc1-cli-consul-0")
	a.KeyFile = getPEMPath("dc1-cli-consul-0-key")
	a.startAgent(t, fmt.Sprintf(`
ports { http = -1, https = 8501 }
verify_incoming_https = true
ca_file = %q
cert_file = %q
key_file = %q
acl { enabled = true, default_policy = "deny", tokens { master = %[4]q, agent = %[4]q } }
`, a.CAFile, getPEMPath("dc1-server-consul-0"), getPEMPath("dc1-server-consul-0-key"), RootToken), "-dev")
	a.waitForReady(t)
	return a
}

func newCommand(args ...string) *exec.Cmd {
	if path := filepath.Join(testutil.CacheDir(), "bin", "consul"); fileExists(path) {
		return exec.Command(path, args...)
	}
	return exec.Command("consul", args...)
}

func fileExists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func (a *Agent) startAgent(t testing.TB, config string, args ...string) {
	t.Helper()
	baseConfig := fmt.Sprintf(commonConfig, a.ip, strings.ReplaceAll(a.ip, ".", "-"))
	a.args = append([]string{"agent", "-hcl", baseConfig, "-hcl", config}, args...)
	client, err := api.NewClient(&api.Config{
		Address: a.Address, Token: RootToken, TLSConfig: api.TLSConfig{CAFile: a.CAFile, CertFile: a.CertFile, KeyFile: a.KeyFile},
	})
	if err != nil {
		t.Fatal(err)
	}
	a.Client = client
	a.startProcess(t)
	t.Cleanup(func() {
		a.Kill()
		if log, _ := os.ReadFile(filepath.Join(a.dir, "log")); t.Failed() {
			t.Logf("log of Consul at %s:\n%s", a.ip, log[max(len(log)-2000, 0):])
		}
	})
}

func (a *Agent) startProcess(t testing.TB) {
	t.Helper()
	log, err := os.Create(filepath.Join(a.dir, "log"))
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	a.cmd = newCommand(a.args...)
	a.cmd.Stdout = log
	a.cmd.Stderr = log
	if err := a.cmd.Start(); err != nil {
		t.Fatalf("start Consul (scripts/need conda:consul): %v", err)
	}
}

// waitForReady waits until a leader exists and has registered the agent's node, so that a session can be created.
func (a *Agent) waitForReady(t testing.TB) {
	t.Helper()
	testutil.WaitUntil(t, time.Minute, func() error {
		id, _, err := a.Client.Session().CreateNoChecks(nil, nil)
		if err == nil {
			_, err = a.Client.Session().Destroy(id, nil)
		}
		return err
	})
}

// Kill kills the process and waits for it. It is idempotent.
func (a *Agent) Kill() {
	_ = a.cmd.Process.Kill()
	_ = a.cmd.Wait()
}

// Restart kills a server from New and starts it again at the same address, with an empty store.
func (a *Agent) Restart(t testing.TB) {
	t.Helper()
	a.Kill()
	a.startProcess(t)
	a.waitForReady(t)
}

// Cluster is three servers and a client agent that has joined them.
type Cluster struct {
	*Agent
	servers []*Agent
}

// NewCluster starts a cluster and waits until it has a leader.
func NewCluster(t testing.TB) *Cluster {
	t.Helper()
	c := &Cluster{Agent: newAgent(t), servers: []*Agent{newAgent(t), newAgent(t), newAgent(t)}}
	joinConfig := fmt.Sprintf(`retry_join = [%q, %q, %q]
retry_interval = "200ms"
performance { raft_multiplier = 2 }
`, c.servers[0].ip, c.servers[1].ip, c.servers[2].ip)
	for _, server := range c.servers {
		server.startAgent(t, joinConfig, "-server", "-bootstrap-expect=3", "-data-dir", server.dir)
	}
	c.startAgent(t, joinConfig, "-data-dir", c.dir)
	c.waitForReady(t)
	return c
}

// KillLeader kills the Raft leader.
func (c *Cluster) KillLeader(t testing.TB) {
	t.Helper()
	testutil.WaitUntil(t, time.Minute, func() error {
		leader, err := c.Client.Status().Leader()
		for _, server := range c.servers {
			if strings.HasPrefix(leader, server.ip+":") {
				server.Kill()
				return nil
			}
		}
		return errors.Join(errors.New("no leader"), err)
	})
}
