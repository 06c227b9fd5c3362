//go:build linux && upgrade

package upgrade

import (
	"fmt"
	"path/filepath"

	"berth/test/testutil/vm"
)

// The manifests are literals, not the builders of package vm, because the released build must accept them.

// webManifest returns a Pod that publishes the app on port 80.
func (f *fixture) webManifest(responseBody string) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Pod
metadata: {annotations: {berth/deletion-grace: 0s}}
spec:
  containers:
  - name: app
    image: %q
    command: [/app, -body=%s]
    ports: [{containerPort: 8080, hostPort: 80}]
    readinessProbe: {httpGet: {path: /healthz, port: 8080}, periodSeconds: 1, timeoutSeconds: 20}
`, f.DefaultImage(), responseBody)
}

// databaseManifest returns a Pod that serves on the host's port 8080, from an image with the VOLUME /data.
func (f *fixture) databaseManifest(responseBody string) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Pod
metadata: {annotations: {berth/deletion-grace: 0s}}
spec:
  hostNetwork: true
  containers:
  - name: app
    image: %q
    command: [/app, -body=%s]
    readinessProbe: {httpGet: {path: /healthz, port: 8080}, periodSeconds: 1, timeoutSeconds: 20}
`, f.databaseImage, responseBody)
}

// scriptManifest returns a Pod that runs script with the VM's Dir at /host, a secret in $PASSWORD and in
// /run/secrets/TOKEN, and an emptyDir at /scratch.
func (f *fixture) scriptManifest(restartPolicy, script string) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Pod
metadata: {annotations: {berth/deletion-grace: 0s, berth/rollback: "true"}}
spec:
  hostNetwork: true
  restartPolicy: %s
  terminationGracePeriodSeconds: 0
  containers:
  - name: sh
    image: %q
    command: [sh, -c, %s]
    env: [{name: PASSWORD, valueFrom: {secretKeyRef: {name: db, key: latest}}}]
    volumeMounts:
    - {name: host, mountPath: /host}
    - {name: scratch, mountPath: /scratch}
    - {name: settings, mountPath: /run/secrets}
  volumes:
  - {name: host, hostPath: {path: %q}}
  - {name: scratch, emptyDir: {}}
  - {name: settings, secret: {secretName: settings}}
`, restartPolicy, f.DefaultImage(), vm.ToJSON(script), f.Dir)
}

// artifactManifest returns a p2 manifest whose launchable is the archive at getArchivePath.
func (f *fixture) artifactManifest() string {
	return fmt.Sprintf(`id: shop
run_as: daemon
metadata: {annotations: {berth/deletion-grace: 0s}}
config: {color: red}
launchables:
  web: {launchable_type: hoist, location: %q}
`, f.getArchivePath())
}

func (f *fixture) getArchivePath() string { return filepath.Join(f.Dir, "shop.tar") }
