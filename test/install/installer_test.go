//go:build install && linux

package install

import (
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"berth/internal/metadata"
	"berth/internal/metadata/emulator"
	"berth/packaging"
	"berth/test/testutil"
	"berth/test/testutil/archive"
	"berth/test/testutil/fakegoogle"
	"berth/test/testutil/systemd"
)

// installerHost runs the startup script of one platform. Its packages only print "package ran", and its sleeps only print
// "sleep SECONDS".
type installerHost struct {
	platform    packaging.Platform
	packageName string
	// buildPackage returns a package whose installer exits with exitCode.
	buildPackage func(exitCode int) []byte
	// userScript prints "user script ran". On Linux, bash cannot interpret it.
	userScript string
	// runScript runs script on a VM without Berth.
	runScript func(t *testing.T, script, metadataHost string) (output string, err error)
}

func newLinuxHost(t *testing.T, certFile string) installerHost {
	m := systemd.New(t)
	m.CopyFile(certFile, "/etc/ssl/certs/ca-certificates.crt")
	m.CopyFile("/etc/hosts", "/etc/hosts")
	m.WriteFile("/shims/sleep", "#!/bin/sh\necho sleep $1\n", 0o755)
	m.Boot()
	return installerHost{
		platform: packaging.Linux, packageName: "berth_1+2_linux_amd64.tar.gz",
		userScript: "\n#!/usr/bin/awk -f\nBEGIN { print \"user script ran\" }",
		buildPackage: func(exitCode int) []byte {
			var buffer bytes.Buffer
			writer := gzip.NewWriter(&buffer)
			testutil.MustGet(writer.Write(archive.Tar(archive.File("berth/install.sh", fmt.Sprintf(`echo '"package ran"'; exit %d`, exitCode)))))
			testutil.RequireNoError(t, writer.Close())
			return buffer.Bytes()
		},
		runScript: func(_ *testing.T, script, metadataHost string) (string, error) {
			m.WriteFile("/startup-script", script, 0o755)
			return m.RunShell("PATH=/shims:$PATH GCE_METADATA_HOST=" + metadataHost + " bash -c /startup-script")
		},
	}
}

// newWindowsHost runs the script under PowerShell for Linux.
func newWindowsHost(t *testing.T) installerHost {
	// The launcher finds its files relative to its own path, so it cannot run through a link.
	powershell := testutil.MustGet(filepath.EvalSymlinks(testutil.MustGet(exec.LookPath("pwsh"))))
	return installerHost{
		platform: packaging.Windows, packageName: "berth_1+2_windows_amd64.zip",
		userScript: "param($text = 'user script ran')\r\nWrite-Output $text",
		buildPackage: func(exitCode int) []byte {
			var buffer bytes.Buffer
			writer := zip.NewWriter(&buffer)
			fmt.Fprintf(testutil.MustGet(writer.Create("install.ps1")),
				`'"package ran"'; $null = New-Item -Force -ItemType Directory "$env:ProgramFiles/Berth"; exit %d`, exitCode)
			testutil.RequireNoError(t, writer.Close())
			return buffer.Bytes()
		},
		runScript: func(t *testing.T, script, metadataHost string) (string, error) {
			dir := t.TempDir()
			testutil.RequireNoError(t, os.WriteFile(filepath.Join(dir, "script.ps1"), []byte(script), 0o600))
			cmd := exec.Command(powershell, "-NoProfile", "-Command",
				`function Start-Sleep($Seconds) { Write-Host sleep $Seconds }; & ./script.ps1; exit $LASTEXITCODE`)
			cmd.Dir = dir
			cmd.Env = append(os.Environ(), "HOME="+dir, "ProgramFiles="+dir, metadata.HostEnv+"="+metadataHost,
				"POWERSHELL_TELEMETRY_OPTOUT=1", "POWERSHELL_UPDATECHECK=Off", "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1")
			output, err := cmd.CombinedOutput()
			return string(output), err
		},
	}
}

// objectServer serves objects to a request with the VM's token or a signature, after it has denied denialCount requests.
type objectServer struct {
	objects     atomic.Pointer[map[string][]byte]
	denialCount atomic.Int32
}

func (s *objectServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	content, found := (*s.objects.Load())[strings.TrimPrefix(r.URL.Path, "/b/")]
	hasToken := r.Header.Get("Authorization") == "Bearer "+emulator.DefaultMachine().Token
	isSigned := r.URL.Query().Get("X-Goog-Signature") == "secret"
	switch {
	case hasToken == isSigned || s.denialCount.Add(-1) >= 0:
		w.WriteHeader(http.StatusForbidden)
	case !found:
		w.WriteHeader(http.StatusNotFound)
	default:
		_, _ = w.Write(content) // The script reports a truncated download.
	}
}

func computeSum(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

func sumSleepSeconds(output string) (total int) {
	for line := range strings.Lines(output) {
		if text, found := strings.CutPrefix(strings.TrimSpace(line), "sleep "); found {
			total += testutil.MustGet(strconv.Atoi(text))
		}
	}
	return total
}

func TestInstall_InstallerScripts(t *testing.T) {
	storage := &objectServer{}
	certFile := fakegoogle.Serve(t, map[string]http.Handler{"storage.googleapis.com": storage})
	for _, host := range []installerHost{newLinuxHost(t, certFile), newWindowsHost(t)} {
		good := host.buildPackage(0)
		index := fmt.Appendf(nil, "%s  berth_1+2_linux_arm64.tar.gz\n%s  %s\n", computeSum(nil), computeSum(good), host.packageName)
		indexSum := computeSum(index)
		storage.objects.Store(&map[string][]byte{
			packaging.FormatObjectName(indexSum, packaging.IndexName): index,
			packaging.FormatObjectName(indexSum, host.packageName):    good,
			"replaced/" + packaging.IndexName:                         index,
			"replaced/" + host.packageName:                            host.buildPackage(3),
			"project.ps1":                                             []byte("echo 'project URL ran'"),
		})
		release := packaging.FormatPackageURL("b", indexSum)
		for _, test := range []installerCase{
			{name: "grant propagates", value: release, denialCount: 3, expectedSleepSeconds: 7},
			{
				name: "grant is missing", value: release, denialCount: 1000, hasUserScript: true,
				expectedSleepSeconds: 600, expectedError: "HTTP 403; the VM needs a service account",
			},
			{
				name: "signed URL", hasUserScript: true,
				value: "https://storage.googleapis.com/b/" + packaging.FormatObjectName(indexSum, host.packageName) +
					"?a=b.c&X-Goog-Signature=secret#sha256=" + computeSum(good) + "\r\n",
			},
			{name: "replaced index", value: "gs://b/replaced/SHA256SUMS#sha256=" + computeSum(nil), expectedError: "SHA-256 mismatch"},
			{name: "replaced package", value: "gs://b/replaced/SHA256SUMS#sha256=" + indexSum, expectedError: "SHA-256 mismatch"},
			{name: "truncated checksum", value: release[:len(release)-1], hasUserScript: true, expectedError: "64 hex digits"},
			{name: "failing package", value: "gs://b/replaced/" + host.packageName, hasUserScript: true, expectedError: `"package ran"`},
		} {
			t.Run(string(host.platform)+"/"+test.name, func(t *testing.T) {
				storage.denialCount.Store(test.denialCount)
				test.checkInstaller(t, host)
			})
		}
	}
}

type installerCase struct {
	name string
	// value is that of berth-package.
	value       string
	denialCount int32
	// hasUserScript gives the instance a script of its own, which replaces the project's scripts.
	hasUserScript bool

	expectedSleepSeconds int
	// expectedError is a part of the reported message, or empty for success.
	expectedError string
}

func (c installerCase) checkInstaller(t *testing.T, host installerHost) {
	userScript := ""
	if c.hasUserScript {
		userScript = host.userScript
	}
	script := testutil.MustGet(host.platform.ComposeScript(userScript))
	server := testutil.MustGet(emulator.Start("127.0.0.1:0"))
	defer server.Close()
	scriptKey := host.platform.GetScriptKey()
	testutil.RequireNoError(t,
		server.ReplaceInstanceAttributes(map[string]string{metadata.KeyGuestAttributes: "TRUE", scriptKey: script}),
		server.SetProjectAttribute("berth-package", c.value),
		server.SetProjectAttribute(scriptKey, "echo 'project script ran'"),
		server.SetProjectAttribute(strings.TrimSuffix(scriptKey, "-ps1")+"-url", "https://storage.googleapis.com/b/project.ps1"))

	output, err := host.runScript(t, script, server.Addr())
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(output)
		}
	})
	succeeds := c.expectedError == ""
	testutil.AssertEqual(t, "exit code is 0", err == nil, succeeds)
	testutil.AssertEqual(t, "package ran", strings.Contains(output, "package ran"), succeeds || c.expectedError == `"package ran"`)
	testutil.AssertEqual(t, "user script ran", strings.Count(output, "user script ran") == 1, c.hasUserScript)
	testutil.AssertEqual(t, "project script ran", strings.Count(output, "project script ran") == 1, !c.hasUserScript)
	testutil.AssertEqual(t, "project URL ran", strings.Count(output, "project URL ran") == 1, !c.hasUserScript)
	testutil.AssertEqual(t, "output has the signature", strings.Contains(output, "secret"), false)
	testutil.AssertEqual(t, "seconds of backoff", sumSleepSeconds(output), c.expectedSleepSeconds)

	text, _ := server.GetGuestAttribute("berth/" + packaging.StatusKey)
	var status packaging.Status
	testutil.RequireNoError(t, json.Unmarshal([]byte(text), &status))
	expectedState := packaging.StateFailed
	if succeeds {
		expectedState = packaging.StateInstalled
	}
	testutil.AssertEqual(t, "state", status.State, expectedState)
	testutil.AssertEqual(t, "package", status.Package, packaging.StripPackageURL(c.value))
	testutil.AssertContains(t, status.Message, c.expectedError)
}
