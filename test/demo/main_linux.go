package main

import (
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/test/testutil"
	"berth/test/testutil/lan"
	"berth/test/testutil/load"
	"berth/test/testutil/notesapp"
	"berth/test/testutil/registry"
	"berth/test/testutil/vm"
)

//go:embed pod.yaml
var manifestTemplate string

const podName = "web"

func main() {
	testutil.EnterSandbox()
	if !runWithTB(func(tb *standaloneTB) {
		d := newDemo(tb)
		d.deployPod()
		d.updatePod()
		d.deployFailingUpdate()
		d.removePod()
		d.runApplicationDemo()
	}) {
		os.Exit(1)
	}
}

type demo struct {
	*vm.VM
	clients     []load.Client
	images      [3]string
	application *notesapp.Application
}

func newDemo(tb *standaloneTB) *demo {
	printHeading("Berth on a simulated Compute Engine VM")
	peer := lan.New(tb)
	d := &demo{clients: load.NewAllClients(peer, 80), VM: vm.New(tb)}
	d.application = notesapp.New(d.VM, peer, "0 3 * * *")
	lan.InstallDefaultDropFirewall(tb, "nft")
	for i, flags := range [][]string{{"-body=version 1"}, {"-body=version 2"}, {"-body=version 3", "-exit-after=0", "-exit-code=3"}} {
		config := v1.Config{Entrypoint: append([]string{"/app"}, flags...)}
		d.images[i], _ = d.PushAppImage(fmt.Sprint("web:", i+1), registry.Busybox{Config: config})
	}
	d.Binary = filepath.Join(testutil.RepositoryRoot(), "bin", "core_plugin")
	d.StartAgent()
	printParagraph("The VM is a set of namespaces at %s, with a default-drop firewall.", lan.HostIP)
	printParagraph("Its metadata server is on %s, and its registry on %s.", d.Metadata.Addr(), d.Registry().Host)
	printParagraph("The agent is bin/core_plugin.")
	return d
}

func (d *demo) deployPod() {
	printHeading("1. Deploy: set the metadata key " + pod.KeyPodPrefix + podName)
	printParagraph("%s", d.formatManifest(1))
	start := time.Now()
	revision := d.SetManifest(podName, d.formatManifest(1))
	d.WaitForResponse(d.clients[0].URL, "version 1")
	printParagraph("%s responds with \"version 1\" after %v, including the image pull.\n", d.clients[0].URL, getElapsed(start))
	d.WaitForReady(podName, revision)
	d.runCLI("status")
}

func (d *demo) updatePod() {
	printHeading("2. Update under load: change the image to web:2")
	traffic := d.startLoad("version 1")
	start := time.Now()
	revision := d.SetManifest(podName, d.formatManifest(2))
	d.WaitForResponse(d.clients[0].URL, "version 2")
	printParagraph("After %v version 2 is ready, and new connections go to it.", getElapsed(start))
	d.waitForVersions("version 1", "version 2")
	for i, stats := range traffic.ClientStats() {
		if d.clients[i].KeepAlive && stats.Responses["version 2"] > 0 {
			d.T.Fatalf("%v: the keep-alive connection to version 1 was closed", d.clients[i])
		}
	}
	printParagraph("Version 1 keeps its connections and remains on standby until version 2 has been ready for %v...", pod.DefaultMinReady)
	d.waitForVersions("version 2")
	d.WaitUntil(func() error { return traffic.CheckAllReceived("version 2") })
	printParagraph("Version 1 has stopped. Its keep-alive clients have only now reached version 2, which must serve them for %v...",
		pod.DefaultMinReady)
	d.WaitForUpdate(podName, revision, pod.UpdateCurrent)
	printParagraph("Version 2 is proven.\n")
	d.stopAndVerifyLoad(traffic, "version 1", "version 2")
}

func (d *demo) deployFailingUpdate() {
	printHeading("3. Failed update under load: web:3 exits at startup")
	traffic := d.startLoad("version 2")
	start := time.Now()
	printParagraph("While version 2 serves, version 3 gets further attempts for %v, in case a dependency is restarting...",
		lifecycle.OverlapRetryPeriod)
	status := d.WaitForUpdate(podName, d.SetManifest(podName, d.formatManifest(3)), pod.UpdateRolledBack)
	printParagraph("After %v it is rolled back: %s\n", getElapsed(start), status.Message)
	if status.RevisionHash != pod.ComputeHash(d.formatManifest(2)) || !strings.Contains(status.Message, "code 3") {
		d.T.Fatalf("expected the revision of version 2 and exit code 3 in the status, got %s", vm.ToJSON(status))
	}
	d.waitForVersions("version 2")
	d.runCLI("status", podName)
	printParagraph("")
	d.runCLI("logs", podName, "--previous")
	printParagraph("")
	time.Sleep(time.Second) // keep the load running to detect late failures
	d.stopAndVerifyLoad(traffic, "version 2")
}

func (d *demo) removePod() {
	printHeading("4. Remove: delete the key")
	printParagraph("Waiting for the deletion grace period...")
	d.DeleteManifest(podName)
	d.WaitForRemoval(podName)
	d.waitForVersions()
	d.WaitForCleanup()
	if body, err := vm.HTTPGet(d.clients[0].URL); err == nil {
		d.T.Fatalf("expected the port to be closed, got the response %q", body)
	}
	printParagraph("No process, container, mount, cgroup, link or firewall rule remains.\n")
}

func (d *demo) formatManifest(version int) string {
	return strings.Replace(manifestTemplate, "IMAGE", d.images[version-1], 1)
}

// runCLI runs a subcommand of bin/berth, and prints the command line and its output.
func (d *demo) runCLI(subcommand string, args ...string) {
	program := filepath.Join(testutil.RepositoryRoot(), "bin", "berth")
	cmd := exec.Command(program, append([]string{subcommand, "--state-dir=" + d.StateDir}, args...)...)
	output, err := cmd.CombinedOutput()
	printParagraph("$ berth %s\n%s", strings.Join(append([]string{subcommand}, args...), " "), strings.TrimSpace(string(output)))
	d.RequireNoError(err)
}

// waitForVersions waits until exactly one app process runs for each of versions, and no other app process runs.
func (d *demo) waitForVersions(versions ...string) {
	d.WaitUntil(func() error {
		missing := slices.ContainsFunc(versions, func(v string) bool { return len(vm.FindProcesses("/app -body="+v)) != 1 })
		if all := vm.FindProcesses("/app -body="); missing || len(all) != len(versions) {
			return fmt.Errorf("expected one process for each of %q, got %d processes", versions, len(all))
		}
		return nil
	})
}

func (d *demo) startLoad(body string) *load.Generator {
	traffic := load.Start(d.clients...)
	d.T.Cleanup(func() { traffic.Stop() })
	d.WaitUntil(func() error { return traffic.CheckAllReceived(body) })
	return traffic
}

// stopAndVerifyLoad stops the load and prints its request counts. It fails if a request failed or the responses differ from expectedBodies.
func (d *demo) stopAndVerifyLoad(traffic *load.Generator, expectedBodies ...string) {
	total := traffic.Stop()
	const row = "%-34v %9v %7v"
	printParagraph(row, "CLIENT", "REQUESTS", "FAILED")
	for i, stats := range traffic.ClientStats() {
		printParagraph(row, d.clients[i], stats.Requests, len(stats.Failures))
	}
	printParagraph(row, "all", total.Requests, len(total.Failures))
	if total.Retries > 0 {
		printParagraph("The HTTP library retried %d of these requests when the old server closed its idle connections.", total.Retries)
	}
	d.RequireNoError(total.Err())
	if !slices.Equal(total.Bodies(), expectedBodies) {
		d.T.Fatalf("expected the response bodies %q, got %q", expectedBodies, total.Bodies())
	}
}

func getElapsed(start time.Time) time.Duration { return time.Since(start).Round(time.Millisecond) }
