//go:build linux

package artifacts

import (
	"fmt"
	"net/http"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"berth/test/testutil"
	"berth/test/testutil/fakegoogle"
	"berth/test/testutil/fakesecrets"
)

func TestDev_LocalSecretsAndUTF16(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		fakegoogle.Serve(t, map[string]http.Handler{fakesecrets.Host: http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
			t.Errorf("unexpected request to Secret Manager: %s", request.URL)
		})})
		archive := f.writeArchive("greet", map[string]string{"bin/greet": `echo "$1 $PASSWORD"; exec sleep 500`})
		writeManifest := func(name string) {
			manifest := fmt.Sprintf(`kind: Pod
metadata: {name: %s}
spec:
  containers:
  - name: app
    artifact: {url: %q}
    command: [bin/greet, Grüße]
    env: [{name: PASSWORD, valueFrom: {secretKeyRef: {name: %[1]s, key: password}}}]
`, name, archive)
			f.writeFile(name+".yaml", testutil.MustGet(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(manifest)), 0o644)
		}
		writeManifest("present")
		writeManifest("missing")
		f.writeFile("secrets.env", "present.password=hunter2\n", 0o600)

		output, interrupt := f.startDev(nil, "--secrets", "secrets.env", "present.yaml", "missing.yaml")
		f.waitForFileContent(output, "present/app | Grüße hunter2")
		f.waitForFileContent(output, "secret missing: not found in "+f.getPath("secrets.env"))
		interrupt()
	})
}
