package launcher_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/account"
	"berth/internal/platform/process"
	"berth/internal/pod"
	"berth/internal/reconciler/launcher"
	"berth/test/testutil"
)

func TestProvisionRun_RunSpec(t *testing.T) {
	f := newFixture(t, launcher.HostCommands{})
	f.addBuilder("builder").onProvision = func(run *launcher.Run) {
		run.Network.Address = netip.MustParseAddr("10.0.0.2")
		run.SecretsFile = "/run/secrets"
		run.SetupTasks = []supervisorapi.TaskSpec{{Name: "setup", Kind: supervisorapi.KindScript, StopSignal: "SIGKILL"}}
	}
	spec := pod.Spec{Containers: []pod.Container{{Name: "app"}}, StopGracePeriod: time.Second, MaxRuntime: time.Hour}
	testutil.RequireNoError(t, f.provisionRun(spec))
	testutil.AssertDeepEqual(t, f.createdSpec, supervisorapi.RunSpec{
		RunID: f.runID, StopGracePeriod: time.Second, MaxRuntime: time.Hour, MaxLogBytes: 4096,
		PodAddress: "10.0.0.2", SecretsFile: "/run/secrets",
		Tasks: []supervisorapi.TaskSpec{
			{Name: "setup", Kind: supervisorapi.KindScript, StopSignal: "SIGKILL"},
			{Name: "app", Container: "app", Kind: supervisorapi.KindMain, StopSignal: "SIGTERM", PodResources: &pod.Resources{}},
		},
	})

	spec.HostNetwork = true
	testutil.RequireNoError(t, f.provisionRun(spec))
	testutil.AssertEqual(t, "address on the host network", f.createdSpec.PodAddress, "")
	testutil.AssertEqual(t, "host address", f.createdSpec.HostAddress, "10.0.0.2")
}

func TestProvisionRun_ResourcesOfHostProcesses(t *testing.T) {
	f := newFixture(t, launcher.HostCommands{})
	f.addStep("builder").onBuild = func(run *launcher.Run) {
		run.Containers[0].SetTasks(
			supervisorapi.TaskSpec{Process: &supervisorapi.ProcessTask{}},
			supervisorapi.TaskSpec{Process: &supervisorapi.ProcessTask{}, TransferPolicy: &supervisorapi.TransferPolicy{}},
		)
	}
	resources := pod.Resources{CPULimit: 500, MemoryLimit: 1 << 26}
	testutil.RequireNoError(t, f.provisionRun(pod.Spec{Resources: resources, Containers: []pod.Container{{Name: "app"}}}))
	task := f.createdSpec.Tasks[0]
	testutil.AssertDeepEqual(t, task.PodResources, &resources)
	testutil.AssertEqual(t, "limits of the process", task.Process.Resources, resources)
	testutil.AssertEqual(t, "OOM score", task.Process.OOMScoreAdjust, -997)
	testutil.AssertEqual(t, "pod resources of a transferable task", f.createdSpec.Tasks[1].PodResources, nil)
}

func TestProvisionRun_WithoutMainTask(t *testing.T) {
	f := newFixture(t, launcher.HostCommands{})
	f.addBuilder("generic")
	f.addStep("specific").onBuild = func(run *launcher.Run) { run.Containers[0].SetTasks() }
	for _, isJob := range []bool{false, true} {
		testutil.RequireNoError(t, f.provisionRun(pod.Spec{Job: isJob, Containers: []pod.Container{{Name: "app"}}}))
		testutil.AssertEqual(t, "task count", len(f.createdSpec.Tasks), 0)
		testutil.AssertEqual(t, "KeepRunningWithoutMain", f.createdSpec.KeepRunningWithoutMain, !isJob)
	}
}

func TestProvisionRun_WithoutBuilder(t *testing.T) {
	f := newFixture(t, launcher.HostCommands{})
	testutil.AssertContains(t, fmt.Sprint(f.provisionRun(pod.Spec{Containers: []pod.Container{{Name: "app"}}})), "container app: no module")
	f.expectCalls()
}

func TestProvisionRun_BaseTasks(t *testing.T) {
	f := newFixture(t, launcher.HostCommands{})
	f.addBuilder("builder")
	maxRestarts, postStart, preStop := new(3), &pod.Action{Sleep: 1}, &pod.Action{Sleep: 2}
	testutil.RequireNoError(t, f.provisionRun(pod.Spec{
		Job: true, RestartPolicy: pod.RestartAlways, MaxRestarts: maxRestarts,
		Containers: []pod.Container{
			{Name: "init", Role: pod.RoleInit},
			{Name: "proxy", Role: pod.RoleSidecar, RestartPolicy: pod.RestartNever, StartupProbe: &pod.Probe{}},
			{Name: "app", RestartPolicy: pod.RestartNever, TTY: true, Stdin: true, PostStart: postStart, PreStop: preStop, StopSignal: "SIGQUIT"},
		},
	}))
	testutil.AssertDeepEqual(t, f.createdSpec.Tasks, []supervisorapi.TaskSpec{
		{
			Name: "init", Container: "init", Kind: supervisorapi.KindInit, RestartPolicy: pod.RestartOnFailure,
			MaxRestarts: maxRestarts, AtMostOnce: true, StopSignal: "SIGTERM", PodResources: &pod.Resources{},
		},
		{
			Name: "proxy", Container: "proxy", Kind: supervisorapi.KindSidecar, RestartPolicy: pod.RestartAlways,
			WaitForStartupProbe: true, StopSignal: "SIGTERM", PodResources: &pod.Resources{},
		},
		{
			Name: "app", Container: "app", Kind: supervisorapi.KindMain, RestartPolicy: pod.RestartNever, MaxRestarts: maxRestarts,
			AtMostOnce: true, TTY: true, Stdin: true, PostStart: postStart, PreStop: preStop, StopSignal: "SIGQUIT",
			PodResources: &pod.Resources{},
		},
	})
}

func TestProvisionRun_Hostname(t *testing.T) {
	f := newFixture(t, launcher.HostCommands{})
	var lastRun *launcher.Run
	f.addStep("step").onProvision = func(run *launcher.Run) { lastRun = run }
	for hostname, expected := range map[string]string{"": "web", "custom": "custom", strings.Repeat("x", 70): strings.Repeat("x", 63)} {
		testutil.RequireNoError(t, f.provisionRun(pod.Spec{Hostname: hostname}))
		testutil.AssertEqual(t, "hostname", lastRun.Hostname, expected)
	}
	testutil.RequireNoError(t, f.provisionRun(pod.Spec{Hostname: "custom", HostNetwork: true}))
	testutil.AssertEqual(t, "hostname on the host network", lastRun.Hostname, lastRun.NodeName)
}

// provisionWithHostCommands returns the spec of a run with three containers, whose first one also has a script.
func provisionWithHostCommands(t *testing.T, exemptPods ...string) supervisorapi.RunSpec {
	f := newFixture(t, launcher.HostCommands{
		LogArgv: []string{"/missing/log", "-v"}, LogExemptPods: exemptPods, FinishArgv: []string{"/missing/finish"}, FinishTimeout: time.Minute,
	})
	f.addStep("step").onBuild = func(run *launcher.Run) {
		run.PodID = "web-id"
		for _, container := range run.Containers {
			task := container.BaseTask
			if task.Name != "image" {
				task.Process = &supervisorapi.ProcessTask{Env: []string{"FROM_TASK=1", "POD_NAME=forged"}}
			}
			container.ExportsEnv = task.Name != "private"
			container.ExtraEnv = []string{"FROM_EXTRA=1"}
			container.LogCommandEnv = []string{"FROM_LOG=1"}
			container.SetTasks(task)
		}
		first := run.Containers[0]
		first.Tasks = append(first.Tasks, supervisorapi.TaskSpec{Name: "script", Container: first.Spec.Name, Kind: supervisorapi.KindScript})
	}
	testutil.RequireNoError(t, f.provisionRun(pod.Spec{Containers: []pod.Container{{Name: "process"}, {Name: "image"}, {Name: "private"}}}))
	return f.createdSpec
}

func TestHostCommands_Environment(t *testing.T) {
	spec := provisionWithHostCommands(t)
	filterEnv := func(command process.Command) string {
		return strings.Join(slices.DeleteFunc(slices.Sorted(slices.Values(command.Env)), func(entry string) bool {
			return !strings.HasPrefix(entry, "FROM_") && !strings.HasPrefix(entry, "POD_") && !strings.HasPrefix(entry, "LAUNCHABLE_")
		}), " ")
	}
	testutil.AssertEqual(t, "log command", filterEnv(spec.LogCommands["image"]), "FROM_LOG=1 LAUNCHABLE_ID=image POD_ID=web-id POD_NAME=web")
	finishEnv := map[string]string{}
	for _, task := range spec.Tasks {
		if task.ExitHook != nil {
			finishEnv[task.Name] = filterEnv(task.ExitHook.Command)
			testutil.AssertEqual(t, "timeout", task.ExitHook.Timeout, time.Minute)
			if user := task.ExitHook.User; account.CanSwitchUser() && (user == nil || user.UID == 0) {
				t.Errorf("the finish command of %s runs as root", task.Name)
			}
		}
	}
	testutil.AssertDeepEqual(t, finishEnv, map[string]string{
		"process": "FROM_TASK=1 LAUNCHABLE_ID=process POD_ID=web-id POD_NAME=web",
		"image":   "FROM_EXTRA=1 LAUNCHABLE_ID=image POD_ID=web-id POD_NAME=web",
		"private": "LAUNCHABLE_ID=private POD_ID=web-id POD_NAME=web",
	})
}

func TestHostCommands_ExemptPods(t *testing.T) {
	for exemptPod, expectedCount := range map[string]int{"web": 0, "web-id": 0, "other": 3} {
		spec := provisionWithHostCommands(t, exemptPod)
		testutil.AssertEqual(t, "log command count with exempt pod "+exemptPod, len(spec.LogCommands), expectedCount)
		testutil.AssertEqual(t, "has a finish command", spec.Tasks[0].ExitHook != nil, true)
	}
}
