package run

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"berth/internal/cli/cmdutil"
	"berth/internal/pod"
	"berth/test/testutil"
)

func executeCommand(args ...string) (stdout, stderr string, err error) {
	var stdoutBuffer, stderrBuffer strings.Builder
	cmd := NewCommand()
	cmd.SilenceErrors = true
	cmd.SilenceUsage = true
	cmd.SetOut(&stdoutBuffer)
	cmd.SetErr(&stderrBuffer)
	cmd.SetArgs(args)
	err = cmd.Execute()
	return stdoutBuffer.String(), stderrBuffer.String(), err
}

// requireManifest returns the output of --dry-run with args, as the agent would read it.
func requireManifest(t *testing.T, args ...string) cmdutil.ManifestFile {
	t.Helper()
	stdout, _, err := executeCommand(append([]string{"--dry-run"}, args...)...)
	if err != nil {
		t.Fatalf("%q: %v", args, err)
	}
	return testutil.MustGet(cmdutil.ParseManifest("output", "", stdout))
}

func writeFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	testutil.RequireNoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestRun_PrintsTheManifestAlone(t *testing.T) {
	stdout, stderr, err := executeCommand(strings.Fields("--dry-run --instance vm -d --name web -p 80:8080 -e A=no nginx:1 --name -e")...)
	testutil.RequireNoError(t, err)
	testutil.AssertEqual(t, "stderr", stderr, "")
	testutil.AssertDeepEqual(t, stdout, `apiVersion: v1
kind: Pod
metadata:
  name: web
spec:
  containers:
  - name: web
    image: nginx:1
    args:
    - --name
    - -e
    env:
    - name: A
      value: 'no'
    ports:
    - containerPort: 8080
      hostPort: 80
`)
}

// Each case has the flags, and the fields of the container and of the pod that mean the same.
func TestRun_FlagsMatchManifest(t *testing.T) {
	const mountData = "volumeMounts: [{name: data, mountPath: /data"
	for _, test := range []struct{ flags, container, spec, metadata string }{
		{"-dit --rm --restart unless-stopped --pull always --net bridge --ipc private --log-driver local", "stdin: true, tty: true", "", ""},
		{"--restart no --pull never", "imagePullPolicy: Never", "restartPolicy: Never", ""},
		{"--restart=on-failure --pull missing", "imagePullPolicy: IfNotPresent", "restartPolicy: OnFailure", ""},
		{"--entrypoint /bin/x -w /srv", "command: [/bin/x], workingDir: /srv", "", ""},
		{"--stop-signal 3 --stop-timeout 0", "lifecycle: {stopSignal: SIGQUIT}", "terminationGracePeriodSeconds: 0", ""},
		{"--stop-signal rtmin+3", "lifecycle: {stopSignal: SIGRTMIN+3}", "", ""},
		{"-l a=b,c --label d --annotation berth/update=recreate", "", "", "labels: {a: 'b,c', d: ''}, annotations: {berth/update: recreate}"},
		{"-e A=1,B=2 -e C= -e A==x", "env: [{name: A, value: '=x'}, {name: C}]", "", ""},
		{
			"--secret-env A=db --secret-env B=projects/p/secrets/db:3",
			"env: [{name: A, valueFrom: {secretKeyRef: {name: db, key: latest}}}, " +
				"{name: B, valueFrom: {secretKeyRef: {name: projects/p/secrets/db, key: 3}}}]", "", "",
		},
		{
			"-p 127.0.0.1:53-54:5353-5354/udp -p 0.0.0.0:80:80 -p [::1]:81:81 --expose 9",
			"ports: [{containerPort: 5353, hostPort: 53, hostIP: 127.0.0.1, protocol: UDP}, " +
				"{containerPort: 5354, hostPort: 54, hostIP: 127.0.0.1, protocol: UDP}, {containerPort: 80, hostPort: 80}, " +
				"{containerPort: 81, hostPort: 81, hostIP: '::1'}, {containerPort: 9}]", "", "",
		},
		{"--network host -p 80:8080 --expose 8080", "ports: [{containerPort: 8080}]", "hostNetwork: true", ""},
		{
			"-h box --add-host db:10.0.0.1 --add-host v6=[fd00::1] --dns 10.0.0.2 --dns-search a.example --dns-opt ndots:2", "",
			"hostname: box, hostAliases: [{ip: 10.0.0.1, hostnames: [db]}, {ip: 'fd00::1', hostnames: [v6]}], dnsPolicy: None, " +
				"dnsConfig: {nameservers: [10.0.0.2], searches: [a.example], options: [{name: ndots, value: 2}]}", "",
		},
		{
			"-m 512m --memory-reservation 1000k --cpus .5 -c 256",
			"resources: {limits: {memory: 512Mi, cpu: 500m}, requests: {memory: 1000Ki, cpu: 250m}}", "", "",
		},
		{"-m 0 --cpus 1 --cpu-shares 4096", "resources: {limits: {cpu: 1}}", "", ""},
		{"--gpus all", "resources: {limits: {nvidia.com/gpu=all: 1}}", "", ""},
		{`--gpus "device=0,2"`, "resources: {limits: {nvidia.com/gpu=0: 1, nvidia.com/gpu=2: 1}}", "", ""},
		{"-u postgres:null", "securityContext: {runAsUser: postgres, runAsGroup: 'null'}", "", ""},
		{"-u root", "securityContext: {runAsUser: 0}", "", ""},
		{"-p 0.0.0.0:80:81 -p [::]:80:81", "ports: [{containerPort: 81, hostPort: 80, hostIP: '::'}]", "", ""},
		{"--gpus 2", "resources: {limits: {nvidia.com/gpu: 2}}", "", ""},
		{
			"-u 0:5 --group-add 7 --read-only --cap-drop all --cap-add net_admin --security-opt no-new-privileges:true --init",
			"securityContext: {runAsUser: 0, runAsGroup: 5, readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, " +
				"capabilities: {add: [NET_ADMIN], drop: [ALL]}}",
			"shareProcessNamespace: true, securityContext: {supplementalGroups: [7]}", "",
		},
		{
			"--security-opt seccomp=unconfined --security-opt apparmor=web --sysctl net.core.somaxconn=9 --pid host --ipc host --init",
			"securityContext: {seccompProfile: {type: Unconfined}, appArmorProfile: {type: Localhost, localhostProfile: web}}",
			"hostPID: true, hostIPC: true, securityContext: {sysctls: [{name: net.core.somaxconn, value: 9}]}", "",
		},
		{
			"--health-cmd true --health-interval 1500ms --health-start-period 1m",
			"readinessProbe: {exec: {command: [/bin/sh, -c, 'true']}, periodSeconds: 2, timeoutSeconds: 30}", "",
			"annotations: {berth/ready-deadline: 6m}",
		},
		{
			"-v /srv/:/data:ro,rslave,z --mount type=bind,src=/srv,dst=/b",
			mountData + ", readOnly: true, mountPropagation: HostToContainer}, {name: data, mountPath: /b}]",
			"volumes: [{name: data, hostPath: {path: /srv}}]", "",
		},
		{
			"-v orders:/data", mountData + "}]", "volumes: [{name: data, persistentVolumeClaim: {claimName: orders}}]",
			"annotations: {berth/seed-volumes: data}",
		},
		{
			"--mount source=orders,target=/data,readonly,volume-nocopy", mountData + ", readOnly: true}]",
			"volumes: [{name: data, persistentVolumeClaim: {claimName: orders}}]", "",
		},
		{
			"--tmpfs /data:rw,size=64m --tmpfs /Data --shm-size 1g",
			mountData + "}, {name: data-2, mountPath: /Data}, {name: dev-shm, mountPath: /dev/shm}]",
			"volumes: [{name: data, emptyDir: {medium: Memory, sizeLimit: 64Mi}}, {name: data-2, emptyDir: {medium: Memory}}, " +
				"{name: dev-shm, emptyDir: {medium: Memory, sizeLimit: 1Gi}}]", "",
		},
		{
			"--device /dev/sdb:/data:r --device /dev/fuse", mountData + ", readOnly: true}, {name: dev-fuse, mountPath: /dev/fuse}]",
			"volumes: [{name: data, hostPath: {path: /dev/sdb, type: BlockDevice}}, " +
				"{name: dev-fuse, hostPath: {path: /dev/fuse, type: CharDevice}}]", "",
		},
		{
			"--container-mount-disk name=d,mount-path=/data,partition=1 --container-env ^@^A=x,y@B=z",
			mountData + "}], env: [{name: A, value: 'x,y'}, {name: B, value: z}]",
			"volumes: [{name: data, gcePersistentDisk: {pdName: d, partition: 1}}]", "",
		},
	} {
		t.Run(test.flags, func(t *testing.T) {
			expected := testutil.MustGet(cmdutil.ParseManifest("expected", "", fmt.Sprintf(
				"kind: Pod\nmetadata: {%s}\nspec: {containers: [{name: app, image: app, %s}], %s}", test.metadata, test.container, test.spec)))
			testutil.AssertDeepEqual(t, requireManifest(t, append(strings.Fields(test.flags), "app")...).Spec, expected.Spec)
		})
	}
}

func TestRun_PodName(t *testing.T) {
	for args, expected := range map[string]string{
		"nginx":                        "berth-pod-nginx",
		"localhost:5000/team/my.api:1": "berth-pod-my-api",
		"app:1@sha256:" + strings.Repeat("0", 64): "berth-pod-app",
		"--name Web_1 nginx":                      "berth-pod-Web_1",
		"--name web --container-image nginx":      "berth-pod-web",
		"--container-image nginx --instance vm":   pod.KeyContainerDeclaration,
	} {
		testutil.AssertEqual(t, args, requireManifest(t, strings.Fields(args)...).Key, expected)
	}
}

func TestRun_RetryLimitMakesAJob(t *testing.T) {
	spec := requireManifest(t, "--restart", "on-failure:3", "-l", "a=b", "-v", "/data", "app").Spec
	testutil.AssertDeepEqual(t, spec.MaxRestarts, new(3))
	testutil.AssertDeepEqual(t, spec.Labels, map[string]string{"a": "b"})
	testutil.AssertEqual(t, "anonymous volume is seeded", spec.Volumes[0].SeedFromImage, true)
}

func TestRun_RuntimeAnnotations(t *testing.T) {
	spec := requireManifest(t, strings.Fields("--ulimit nofile=1 --ulimit memlock=-1 --ulimit nofile=1024:4096 --pids-limit 50 -m 64m "+
		"--memory-swap 128m --cpuset-cpus 0-1 --oom-score-adj -5 --log-opt max-size=1m --log-opt max-file=3 --platform linux/arm64/v8 "+
		"--group-add video --group-add 7 --group-add _ssh --add-host vm:host-gateway --no-healthcheck --tmpfs /run:rw,noexec,size=1k "+
		"--mount type=tmpfs,dst=/t,tmpfs-mode=700,ro app")...).Spec
	container := spec.Containers[0]
	testutil.AssertDeepEqual(t, container.Limits, pod.Limits{
		Ulimits: []pod.Ulimit{{Name: "memlock", Soft: -1, Hard: -1}, {Name: "nofile", Soft: 1024, Hard: 4096}},
		MaxPIDs: 50, MemoryAndSwap: 128 << 20, CPUSet: "0-1", OOMScoreAdjustment: new(-5),
	})
	testutil.AssertDeepEqual(t, container.Tmpfs, []pod.TmpfsMount{
		{Path: "/t", Options: []string{"mode=700", "ro"}}, {Path: "/run", Options: []string{"rw", "noexec", "size=1024"}},
	})
	testutil.AssertDeepEqual(t, container.Security, pod.Security{Groups: []uint32{7}, GroupNames: []string{"video", "_ssh"}})
	testutil.AssertDeepEqual(t, container.HealthCheck, &pod.HealthCheck{Test: []string{"NONE"}})
	testutil.AssertDeepEqual(t, spec.HostAliases, []pod.HostAlias{{IP: pod.HostGateway, Hostnames: []string{"vm"}}})
	testutil.AssertEqual(t, "log limit", container.MaxLogBytes, 3<<20)
	testutil.AssertEqual(t, "platform", container.Platform, "linux/arm64/v8")
}

func TestRun_EnvironmentSources(t *testing.T) {
	t.Setenv("FROM_SHELL", "shell")
	path := writeFile(t, "\ufeff# comment\r  QUOTED=\"a\" # b \r\nFROM_SHELL\r\nBERTH_TEST_UNSET\r\nDB_PASSWORD=overridden\r\n")
	file := requireManifest(t, "-e", "DB_PASSWORD=flag", "--env-file", path, "-e", "BERTH_TEST_UNSET", "app")
	testutil.AssertDeepEqual(t, file.Spec.Containers[0].Resolve(nil, nil).Env,
		[]string{`QUOTED="a" # b `, "FROM_SHELL=shell", "DB_PASSWORD=flag"})
	testutil.AssertEqual(t, "manifest has the overridden value", strings.Contains(file.Content, "overridden"), false)
}

func TestRun_GcloudFlags(t *testing.T) {
	args := []string{
		"--container-image=app", "--container-command=sh", "--container-arg=-c", "--container-arg=echo $(A), $$", "--container-env=A=1,B=2",
		"--container-env-file=" + writeFile(t, "A=file\nC=3 \n"), "--container-privileged", "--container-tty", "--no-container-tty",
		"--container-stdin", "--container-restart-policy=On-Failure", "--container-mount-tmpfs=mount-path=/t",
		"--container-mount-host-path=host-path=/srv,mount-path=/h,mode=ro", "--container-mount-disk=name=d,mount-path=/d",
	}
	for _, nameFlags := range [][]string{nil, {"--name=web"}} {
		file := requireManifest(t, append(nameFlags, args...)...)
		container := file.Spec.Containers[0]
		resolved := container.Resolve(nil, nil)
		testutil.AssertDeepEqual(t, file.Warnings, nil)
		testutil.AssertDeepEqual(t, append(resolved.Command, resolved.Args...), []string{"sh", "-c", "echo $(A), $$"})
		testutil.AssertDeepEqual(t, resolved.Env, []string{"A=1", "C=3", "B=2"})
		testutil.AssertDeepEqual(t, resolved.Mounts,
			[]pod.Mount{{Volume: "h", Path: "/h", ReadOnly: true}, {Volume: "t", Path: "/t"}, {Volume: "d", Path: "/d"}})
		testutil.AssertDeepEqual(t, []bool{file.Spec.HostNetwork, container.Security.Privileged, container.Stdin, container.TTY},
			[]bool{true, true, true, false})
		testutil.AssertEqual(t, "restart policy", file.Spec.RestartPolicy, pod.RestartOnFailure)
		testutil.AssertEqual(t, "opens the firewall", file.Spec.Compat.OpenFirewall, nameFlags == nil)
	}
}

func TestRun_Warnings(t *testing.T) {
	for args, expected := range map[string]string{
		"--rm app":                         "add --restart no",
		"-p [::]:80:80 app":                "IPv4 as well",
		"--restart no app":                 "is a job",
		"-e DB_PASSWORD=x app":             "--secret-env DB_PASSWORD=SECRET",
		"--network host -p 80:80 app":      "is discarded",
		"--log-driver gcplogs app":         "google-logging-enabled",
		"--name web --container-image app": "--expose",
	} {
		_, stderr, err := executeCommand(strings.Fields("--dry-run " + args)...)
		testutil.RequireNoError(t, err)
		testutil.AssertContains(t, stderr, "warning: ", expected)
	}
}

func TestRun_Refusals(t *testing.T) {
	for args, expected := range map[string]string{
		"":                                  "missing IMAGE",
		"--ulimit nofile=2:1 app":           "exceeds its hard limit",
		"--link=db app":                     "--link is not supported",
		"-dP app":                           "-P is not supported",
		"--publsh 80:80 app":                "did you mean --publish?",
		"--frobnicate app":                  "unknown flag --frobnicate; for a setting",
		"--name a/b app":                    "--name: pod name",
		"Not_An_Image!":                     "is not an image reference",
		"-p 80 app":                         "-p 80:80/tcp",
		"-p 1-9:80 app":                     "no host port is chosen",
		"-p 1-2000:1-2000 app":              "limit of 1024 ports",
		"-p 80:80/sctp app":                 "SCTP is not supported",
		"-p 80:80 -p 80:81 app":             "already published",
		"--network backend app":             "bridge or host",
		"--add-host h:gateway app":          "HOST:host-gateway",
		"-v ./data:/data app":               "absolute path on the VM",
		`-v C:\data:/data app`:              "--volume",
		"-v a:data app":                     "must be absolute",
		"-v /a:/a:rshared app":              "do not propagate",
		"-v /a:/a:or app":                   `unknown option "or"`,
		"--mount type=image,dst=/a app":     "bind, volume or tmpfs",
		"--mount dst=/a,volume-opt=x app":   "volume-opt: this option is not supported",
		"--tmpfs /t:bind app":               `"bind" is not a tmpfs option`,
		"-u :5 app":                         "expected USER",
		"-u a:b:c app":                      "runAsGroup",
		"--group-add a,b app":               "ID or name",
		"--device /dev/dri:/dev/dri app":    "this is a directory",
		"vm --container-image=app":          "name the VM with --instance",
		"-m 1m app":                         "too little",
		"--memory-swap 1g app":              "needs a memory limit",
		"--platform windows/amd64 app":      "linux/amd64",
		"--cpuset-cpus 1- app":              "not a list of CPUs",
		"--log-opt syslog-address=x app":    "expected max-size",
		"-m lots app":                       "expected a size",
		"--cpus NaN app":                    "number of cores",
		"--cap-add NET_ADMN app":            "did you mean NET_ADMIN?",
		"--security-opt seccomp=p.json app": "seccomp_directory",
		"--restart always:3 app":            "only on-failure",
		"--stop-timeout -1 app":             "cannot be unlimited",
		"--health-retries 1 app":            "need --health-cmd",
		"--entrypoint= app":                 "a command must follow",
		"-e =x app":                         "has no name",
		"-e A=\xff app":                     "UTF-8",
		"--log-driver none app":             "berth logs",
		"--container-image app arg":         "--container-arg",
		"--container-env A=x,y app":         "another delimiter",

		"--container-mount-disk mount-path=/d app":          "name is required",
		"--container-mount-tmpfs mount-path=/d,size=1 app":  `unknown key "size"`,
		"--restart no --container-restart-policy never app": "cannot be combined",
	} {
		stdout, _, err := executeCommand(strings.Fields("--dry-run " + args)...)
		testutil.AssertContains(t, fmt.Sprint(err), expected)
		testutil.AssertEqual(t, "stdout of "+args, stdout, "")
	}
}

func TestRun_DeploysNothingByAccident(t *testing.T) {
	for args, expected := range map[string]string{
		"--label env=prod app":        "choose the nodes",
		"--instance vm app --dry-run": "move it before IMAGE",
		"-- app renew --dry-run":      "choose the nodes",
	} {
		_, _, err := executeCommand(strings.Fields(args)...)
		testutil.AssertContains(t, fmt.Sprint(err), expected)
	}
}

func TestRefusedFlags_AreNotDefined(t *testing.T) {
	flags := NewCommand().Flags()
	for _, group := range refusedFlags {
		for name := range strings.FieldsSeq(group.names) {
			if flags.Lookup(name) != nil || len(name) == 1 && flags.ShorthandLookup(name) != nil {
				t.Errorf("%s is both refused and defined", name)
			}
		}
	}
}

func FuzzTextStaysText(f *testing.F) {
	for _, seed := range []string{
		"", "$(A)", "$$(A)", "$$", "$$$", "$", "$(", "a$", "${A}", "null", "~", "<<", "no", "0777", "1e3", "- a", "a: b", "*a", "&a", "!a", "# a",
		"{{ a }}", " a ", "\ta\n\n", "\n---\nkind: Secret\n", "a\r\nb", "\ufeffa", "\x1b[2J", "\u0085\u2028", "Grüße 🚢", "'\"\\", "\x7f",
		strings.Repeat("a  b ", 100),
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		if !utf8.ValidString(value) || strings.Contains(value, "\x00") || len(value) > 4096 {
			return
		}
		labelKey := "k" + strings.ReplaceAll(value, "=", "")
		file := requireManifest(t, "-e", "A=x", "-e", "B="+value, "-l", labelKey+"="+value, "-l", "<<=x", "--health-cmd", "x"+value,
			"--entrypoint", "x"+value, "app", value)
		container := &file.Spec.Containers[0]
		resolved := container.Resolve(nil, nil)
		testutil.AssertDeepEqual(t, resolved.Env, []string{"A=x", "B=" + value})
		testutil.AssertDeepEqual(t, append(resolved.Command, resolved.Args...), []string{"x" + value, value})
		testutil.AssertDeepEqual(t, container.ExpandProbe(container.ReadinessProbe).Action.Exec[2], "x"+value)
		testutil.AssertDeepEqual(t, file.Spec.Labels, map[string]string{labelKey: value, "<<": "x"})
		if strings.ContainsFunc(file.Content, func(char rune) bool { return unicode.IsControl(char) && char != '\n' }) {
			t.Errorf("the manifest has a control character: %q", file.Content)
		}
	})
}
