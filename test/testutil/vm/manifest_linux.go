package vm

import (
	"encoding/json"
	"fmt"
	"strings"
)

// ServerPod describes a Pod that runs the app on the host network, with a readiness probe.
type ServerPod struct {
	// Image defaults to DefaultImage, and Port to 8080.
	Image        string
	Port         int
	ResponseBody string
	Flags        []string
	// Annotations, Container and Spec are additional entries for those mappings, in YAML flow style.
	Annotations, Container, Spec string
}

// ServerManifest returns the manifest for s.
func (v *VM) ServerManifest(s ServerPod) string {
	if s.Image == "" {
		s.Image = v.DefaultImage()
	}
	if s.Port == 0 {
		s.Port = 8080
	}
	args := append([]string{"-body=" + s.ResponseBody, fmt.Sprintf("-listen=:%d", s.Port)}, s.Flags...)
	return fmt.Sprintf(`apiVersion: v1
kind: Pod
metadata: {name: server, annotations: {%s}}
spec: {
  hostNetwork: true,
  containers: [{
    name: app, image: %q, command: [/app], args: %s,
    readinessProbe: {httpGet: {path: /healthz, port: %d}, timeoutSeconds: 10},
    %s
  }],
  %s
}
`, s.Annotations, s.Image, ToJSON(args), s.Port, s.Container, s.Spec)
}

// ToJSON returns value as JSON, which is also valid YAML. It panics on an error.
func ToJSON[T any](value T) string {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(text)
}

// ScriptPod describes a Pod on the host network whose container "sh" runs Script. It has an emptyDir at /scratch and no
// deletion grace period.
type ScriptPod struct {
	Script string
	// Image defaults to DefaultImage.
	Image string
	// MountHostDir mounts the VM's Dir at /host, so the pod has persistent data.
	MountHostDir bool
	// Spec is additional entries for the pod's spec, in YAML flow style.
	Spec string
}

// ScriptManifest returns the manifest for s.
func (v *VM) ScriptManifest(s ScriptPod) string {
	if s.Image == "" {
		s.Image = v.DefaultImage()
	}
	mounts, volumes := "{name: scratch, mountPath: /scratch}", "{name: scratch, emptyDir: {}}"
	if s.MountHostDir {
		mounts += ", {name: host, mountPath: /host}"
		volumes += fmt.Sprintf(", {name: host, hostPath: {path: %q}}", v.Dir)
	}
	return fmt.Sprintf(`apiVersion: v1
kind: Pod
metadata: {name: shell, annotations: {berth/deletion-grace: 0s}}
spec: {
  hostNetwork: true,
  containers: [{name: sh, image: %q, command: [sh, -c, %s], volumeMounts: [%s]}],
  volumes: [%s],
  %s
}
`, s.Image, ToJSON(strings.ReplaceAll(s.Script, "$", "$$")), mounts, volumes, s.Spec)
}

// JobManifest returns a Pod that runs script once, with the VM's Dir at /host.
func (v *VM) JobManifest(script string) string {
	return v.ScriptManifest(ScriptPod{Script: script, MountHostDir: true, Spec: "restartPolicy: Never"})
}
