//go:build linux

package fleet

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"berth/internal/intent/manifest"
	"berth/internal/pod"
	"berth/packaging"
	"berth/test/testutil"
	"berth/test/testutil/fakecompute"
	"berth/test/testutil/vm"
)

// terraformConfig is a root module that uses no provider. The resource vm stands for a google_compute_instance: it sends its
// metadata to the URL in SET_METADATA_URL.
const terraformConfig = `
module "berth" {
  source = "./terraform/berth"
  %s
}

resource "terraform_data" "vm" {
  input            = "node-0"
  triggers_replace = module.berth.metadata
  provisioner "local-exec" {
    command     = "curl -fsS --data-binary \"$METADATA\" $SET_METADATA_URL"
    environment = { METADATA = jsonencode(module.berth.metadata) }
  }
}
`

// terraformRoot is a directory with a copy of the module, the installers and the examples, in which OpenTofu runs.
type terraformRoot struct {
	*workstation
	dir string
}

func newTerraformRoot(c *cloud, w *workstation) *terraformRoot {
	server := httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		var keys map[string]string
		err := json.NewDecoder(request.Body).Decode(&keys)
		for key, value := range keys {
			if err == nil {
				err = c.SetMetadataKey(zone, "node-0", key, value)
			}
		}
		if err != nil {
			http.Error(response, err.Error(), http.StatusBadRequest)
		}
	}))
	w.t.Cleanup(server.Close)
	w.env = append(w.env, "SET_METADATA_URL="+server.URL, "PATH="+filepath.Dir(vm.BinaryPath("berth"))+":"+os.Getenv("PATH"))
	root := &terraformRoot{workstation: w, dir: w.t.TempDir()}
	for _, name := range []string{"terraform", "packaging", "examples/terraform"} {
		testutil.RequireNoError(w.t, os.CopyFS(filepath.Join(root.dir, name), os.DirFS(filepath.Join(testutil.RepositoryRoot(), name))))
	}
	root.setInputs("")
	root.runTofu(0, "init")
	return root
}

func (r *terraformRoot) setInputs(inputs string) {
	testutil.RequireNoError(r.t, os.WriteFile(filepath.Join(r.dir, "main.tf"), fmt.Appendf(nil, terraformConfig, inputs), 0o600))
}

// runTofu returns the output with normalized white space, because OpenTofu wraps its messages.
func (r *terraformRoot) runTofu(code int, args ...string) string {
	r.t.Helper()
	cmd := exec.CommandContext(r.t.Context(), "tofu", args...)
	cmd.Dir = r.dir
	cmd.Env = append([]string{"TF_CLI_ARGS=-no-color"}, r.env...)
	output, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != code {
		r.t.Fatalf("tofu %s: expected exit code %d, got error %v:\n%s", strings.Join(args, " "), code, err, output)
	}
	return testutil.NormalizeSpace(string(output))
}

func (r *terraformRoot) applyInputs(code int, inputs string) string {
	r.t.Helper()
	r.setInputs(inputs)
	return r.runTofu(code, "apply", "-auto-approve")
}

func TestTerraform_Metadata(t *testing.T) {
	runWithSimulatedVMs(t, 1, 0, func(c *cloud, w *workstation) {
		root := newTerraformRoot(c, w)
		root.runTofu(0, "fmt", "-check", "-diff", "-recursive", "terraform", "examples")
		for _, example := range []string{"vm", "group"} {
			root.runTofu(0, "-chdir=examples/terraform/"+example, "get")
		}
		root.applyInputs(0, `
  package_url    = "gs://packages/berth/ab/SHA256SUMS#sha256=ab"
  startup_script = "echo own"
  manifests      = { proxy = "the text" }
  applications   = { shop = "services: {}" }
  name           = "web"
  image          = "nginx:1.28"
  args           = ["$(A)", "yes"]
  env            = { A = "0755", B = "$(A) $$ <\"\n" }
  ports          = ["80:8080", "53:5353/udp"]
  readiness_path = "/ready"`)
		keys := c.GetMetadata(zone, "node-0")
		parsed := testutil.MustGet(manifest.Parse(webPodKey, keys[webPodKey]))
		container := parsed.Spec.Containers[0]
		resolved := container.Resolve(nil, nil)
		testutil.AssertEqual(t, "warnings", strings.Join(parsed.Warnings, "\n"), "")
		testutil.AssertEqual(t, "image", container.Image, "nginx:1.28")
		testutil.AssertDeepEqual(t, resolved.Args, []string{"$(A)", "yes"})
		testutil.AssertDeepEqual(t, resolved.Env, []string{"A=0755", "B=$(A) $$ <\"\n"})
		testutil.AssertContains(t, keys[webPodKey], `{"containerPort":5353,"hostPort":53,"protocol":"UDP"}`, `{"path":"/ready","port":8080}`)
		delete(keys, webPodKey)
		testutil.AssertDeepEqual(t, keys, map[string]string{
			pod.KeyPackage: "gs://packages/berth/ab/SHA256SUMS#sha256=ab", "enable-guest-attributes": "TRUE", "berth-pod-proxy": "the text",
			"berth-app-shop": "services: {}",
			"startup-script": testutil.MustGet(packaging.Linux.ComposeScript("echo own")),
		})

		root.applyInputs(0, "package_url = \"gs://packages/a.zip\"\nwindows = true")
		testutil.AssertEqual(t, "Windows script", c.GetMetadata(zone, "node-0")[packaging.Windows.GetScriptKey()],
			testutil.MustGet(packaging.Windows.ComposeScript("")))
		testutil.AssertContains(t, root.applyInputs(1, "package_url = \"packages\"\nports = [\"80\"]\nmanifests = { \"a.b\" = \"\" }"),
			"package_url must be", "HOST:CONTAINER", "A pod name must have")
		testutil.AssertContains(t, root.applyInputs(1, "image = \"a\"\nmanifests = { app = \"\" }\nreadiness_path = \"/\""),
			"both declare the pod app", "readiness_path needs ports")
	})
}

func TestTerraform_WaitsForResult(t *testing.T) {
	runWithSimulatedVMs(t, 1, 0, func(c *cloud, w *workstation) {
		root := newTerraformRoot(c, w)
		formatInputs := func(manifest string) string {
			return fmt.Sprintf("manifests = { web = %q }\nwait_for = { instances = [terraform_data.vm.output], zone = %q }", manifest, zone)
		}
		good := newPodManifest(pinnedImage, "true")
		testutil.AssertContains(t, root.applyInputs(0, formatInputs(good)), "node-0 web Running yes Current")
		testutil.AssertContains(t, root.applyInputs(0, formatInputs(good)), "No changes")
		for range 2 { // the second apply changes no metadata, and must fail too
			testutil.AssertContains(t, root.applyInputs(1, formatInputs(good+fakecompute.CrashMarker)), "container app exited with code 3")
		}
	})
}
