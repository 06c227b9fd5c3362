package manifest

import (
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
)

func buildDeclaration(container, spec string) string {
	return "spec:\n  containers:\n  - {image: app, " + container + "}\n  " + spec + "\n"
}

func TestKonlet_Containers(t *testing.T) {
	buildEnv := func(pairs ...string) (vars []pod.EnvVar) {
		for i := 0; i < len(pairs); i += 2 {
			vars = append(vars, pod.EnvVar{Name: pairs[i], Value: pairs[i+1]})
		}
		return vars
	}
	for _, testCase := range []struct {
		fields, warning string
		expected        pod.Container
	}{
		{fields: "ports: [1]", warning: "no port is mapped"},
		{fields: "workingDir: /a", warning: "workingDir: ignored"},
		{fields: "securityContext: {runAsUser: 5, capabilities: {drop: [ALL]}}", warning: "securityContext.runAsUser: ignored"},
		{fields: "restartPolicy: Never", warning: "containers[0].restartPolicy: ignored"},
		{fields: "stdIn: true, TTY: true", warning: "did you mean tty?"},
		{fields: "name: ../x", warning: "named container"},
		{fields: "command: null, args: ~, env: , securityContext: null"},
		{fields: "tty: yes, stdin: on", expected: pod.Container{TTY: true, Stdin: true}},
		{fields: "tty: 'true', stdin: 'false'", expected: pod.Container{TTY: true}},
		{fields: "tty: true, tty: false", warning: "the last value is used"},
		{fields: "args: [a], args: [b]", expected: pod.Container{Args: []string{"b"}}, warning: "the last value is used"},
		{
			fields:   "args: [1.10, 0755, 0x1F, 1e3, yes, 2024-03-09]",
			expected: pod.Container{Args: []string{"1.10", "0755", "0x1F", "1e3", "yes", "2024-03-09"}},
		},
		{fields: "args: [a, null, 'null', ~]", expected: pod.Container{Args: []string{"a", "", "null", ""}}},
		{fields: "args: [!!binary aGk=]", expected: pod.Container{Args: []string{"hi"}}},
		{fields: "command: [''], args: [sh, -l]", expected: pod.Container{Command: []string{"sh", "-l"}}},
		{
			fields:   "env: [{name: A}, {name: B, value: ~}, {name: A, value: $(B)$$}]",
			expected: pod.Container{Env: buildEnv("A", "", "B", "", "A", "$(B)$$")},
		},
		{
			fields:   "env: [{name: A, valueFrom: {secretKeyRef: {name: s}}}]",
			expected: pod.Container{Env: buildEnv("A", "")},
			warning:  "valueFrom: ignored",
		},
		{fields: "env: [{name: A=b, value: c}]", expected: pod.Container{Env: buildEnv("A", "b=c")}},
		{fields: "<<: [{args: [first]}, {args: [second], tty: true}]", expected: pod.Container{Args: []string{"first"}, TTY: true}},
		{fields: "<<: {args: [merged]}, args: [own]", expected: pod.Container{Args: []string{"own"}}},
		{fields: "args: [own], <<: {args: [merged]}", expected: pod.Container{Args: []string{"merged"}}},
		{
			fields:   "securityContext: {privileged: true}, securityContext: {}",
			expected: pod.Container{Security: pod.Security{Privileged: true}},
			warning:  "duplicates the key",
		},
	} {
		t.Run(testCase.fields, func(t *testing.T) {
			result := requireAccepted(t, pod.KeyContainerDeclaration, buildDeclaration(testCase.fields, ""))
			testCase.expected.Name = "container"
			testCase.expected.Image = "app"
			testutil.AssertDeepEqual(t, result.Spec.Containers, []pod.Container{testCase.expected})
			testutil.AssertDeepEqual(t, result.Spec.RestartPolicy, pod.RestartAlways)
			testutil.AssertDeepEqual(t, result.Warnings != nil, testCase.warning != "")
			assertWarnings(t, result, testCase.warning)
		})
	}
}

func TestKonlet_InvalidDeclarations(t *testing.T) {
	withVolumeSource := func(source string) string {
		return buildDeclaration("volumeMounts: [{name: v, mountPath: /v}]", "volumes: [{name: v, "+source+"}]")
	}
	withMounts := func(mounts string) string {
		return buildDeclaration("volumeMounts: ["+mounts+"]", "volumes: [{name: v, hostPath: {path: /v}}]")
	}
	for text, expected := range map[string]string{
		"":                                      "empty",
		"# nothing\n":                           "empty",
		`spec:\n  containers:\n  - image: app`:  `\n`,
		"spec: {containers: []}":                "at least one container",
		"Spec: {containers: [{image: app}]}":    "did you mean spec?",
		"spec: {containers: [{Image: app}]}":    "did you mean image?",
		"spec: {containers: [{name: a}]}":       "image: is required",
		"spec: {containers: [{image: My/App}]}": "not an image reference",

		buildDeclaration("env: {A: b}", ""):                                  "env: must be a list",
		buildDeclaration("env: [A=b]", ""):                                   "env[0]: must be a map",
		buildDeclaration("env: [{name: A, value: [b]}]", ""):                 "value: must be a scalar",
		buildDeclaration("env: [{value: b}]", ""):                            "name: is required",
		buildDeclaration("command: ls", ""):                                  "command: must be a list",
		buildDeclaration("command: ['']", ""):                                "no args",
		buildDeclaration(`args: ["a\0b"]`, ""):                               "NUL",
		buildDeclaration("tty: maybe", ""):                                   "true or false",
		buildDeclaration("", "restartPolicy: always"):                        "did you mean Always?",
		buildDeclaration("", "restartPolicy: No"):                            "restartPolicy",
		buildDeclaration("", "restartPolicy: ''"):                            "restartPolicy",
		withMounts("{name: w, mountPath: /v}"):                               `no volume is named "w"`,
		withMounts("{name: v, mountPath: v}"):                                "absolute",
		withMounts("{name: v, mountPath: /}"):                                "root",
		withMounts("{name: v, mountPath: '/v:rshared'}"):                     "rshared",
		withVolumeSource("configMap: {name: c}"):                             "needs one of hostPath",
		withVolumeSource("hostPath: {path: /a}, emptyDir: {}"):               "has both",
		withVolumeSource("hostPath: {path: ./data}"):                         "absolute path",
		withVolumeSource("emptyDir: {medium: memory}"):                       "did you mean Memory?",
		withVolumeSource("gcePersistentDisk: {pdName: ../sda}"):              "pdName",
		withVolumeSource("gcePersistentDisk: {pdName: d, fsType: xfs}"):      "must be ext4",
		withVolumeSource("gcePersistentDisk: {pdName: d, partition: first}"): "partition",
		withMounts("{name: v, mountPath: /v}, {name: v, mountPath: /v/}"):    "already a mount point",
	} {
		requireRejected(t, pod.KeyContainerDeclaration, text, expected)
	}
}

func TestKonlet_Documents(t *testing.T) {
	plain := buildDeclaration("args: [a/b, \U0001F6A2]", "")
	expected := requireAccepted(t, pod.KeyContainerDeclaration, plain).Spec
	for text, warning := range map[string]string{
		plain + "---\n\t@ [ broken":                   "only the first YAML document",
		"# top\n---\n" + plain + "...\n@":             "only the first YAML document",
		"%YAML 1.1\n---\n" + plain + "---":            "",
		"metadata: text\n" + plain:                    "not a map",
		"metadata: {annotations: {a: [b]}}\n" + plain: "only the berth/ annotations",
		"{\n\t\"spec\": {\n\t\t\"containers\": [{\"image\": \"app\", \"args\": [\"a\\/b\", \"\\ud83d\\udea2\"]}]\n\t}\n}": "",
	} {
		result := requireAccepted(t, pod.KeyContainerDeclaration, text)
		testutil.AssertDeepEqual(t, result.Spec, expected)
		testutil.AssertDeepEqual(t, result.Warnings != nil, warning != "")
		assertWarnings(t, result, warning)
	}
}

func TestKonlet_JSONStringsArePreserved(t *testing.T) {
	const specialChars = "a\u0085b\u2028 c\x7f\u009b"
	text := `{"spec": {"containers": [{"image": "app", "args": ["` + specialChars + `", "\\/\\ud83d"]}]}}`
	spec := requireAccepted(t, pod.KeyContainerDeclaration, text).Spec
	testutil.AssertDeepEqual(t, spec.Containers[0].Args, []string{specialChars, `\/\ud83d`})
}

func TestKonlet_Volumes(t *testing.T) {
	result := requireAccepted(t, pod.KeyContainerDeclaration, buildDeclaration(
		"volumeMounts: [{name: d, mountPath: /d, subPath: x}, {name: 'a b', mountPath: '/e:ro,z'}, {name: twice, mountPath: /t}]",
		`volumes:
  - {name: d, gcePersistentDisk: {pdName: d, partition: '1', readOnly: true}}
  - {name: a b, emptyDir: {}}
  - {name: twice, hostPath: {path: /first}}
  - {name: twice, hostPath: {path: /second}}
  - {name: idle, gcePersistentDisk: {pdName: idle}}`))
	testutil.AssertDeepEqual(t, result.Spec.Volumes, []pod.Volume{
		{Name: "d", Disk: &pod.Disk{Name: "d", Partition: 1, FSType: "ext4"}},
		{Name: "volume", EmptyDir: &pod.EmptyDir{}},
		{Name: "volume-2", HostPath: &pod.HostPath{Path: "/second"}},
	})
	testutil.AssertDeepEqual(t, result.Spec.Containers[0].Mounts, []pod.Mount{
		{Volume: "d", Path: "/d"}, {Volume: "volume", Path: "/e", ReadOnly: true}, {Volume: "volume-2", Path: "/t"},
	})
	assertWarnings(t, result,
		"subPath: ignored", "gcePersistentDisk.readOnly: ignored", "a later volume", "volumes[4]: ignored: no container mounts it")
}

func TestKonlet_NamesAreUnique(t *testing.T) {
	const text = "spec: {restartPolicy: Never, containers: [{image: app}, {image: app, name: container-2}, {image: app}]}"
	spec := requireAccepted(t, pod.KeyContainerDeclaration, text).Spec
	names := []string{spec.Containers[0].Name, spec.Containers[1].Name, spec.Containers[2].Name}
	testutil.AssertDeepEqual(t, names, []string{"container", "container-2", "container-3"})
	testutil.AssertDeepEqual(t, spec.Job, true)
}
