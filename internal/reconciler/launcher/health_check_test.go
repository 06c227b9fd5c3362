package launcher

import (
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/resource/image"
	"berth/test/testutil"
)

// newImageRequest returns a request in which every container of spec has img.
func newImageRequest(spec pod.Spec, img *image.Image) *Request {
	request := &Request{Revision: &lifecycle.Revision{Spec: spec}, Contents: Contents{Images: map[string]*image.Image{}}}
	for _, container := range spec.Containers {
		request.Contents.Images[container.Name] = img
	}
	return request
}

func newCheckedImage(test ...string) *image.Image {
	return &image.Image{Config: v1.Config{Healthcheck: &v1.HealthConfig{Test: test}}}
}

func TestRecordHealthChecks_Command(t *testing.T) {
	for name, testCase := range map[string]struct {
		test, shell, expectedArgv []string
		expectedWarning           string
	}{
		"empty":         {},
		"NONE":          {test: []string{"NONE"}},
		"CMD":           {test: []string{"CMD", "check", "-v"}, shell: []string{"bash", "-c"}, expectedArgv: []string{"check", "-v"}},
		"default shell": {test: []string{"CMD-SHELL", "a || b"}, expectedArgv: []string{"/bin/sh", "-c", "a || b"}},
		"image's shell": {test: []string{"CMD-SHELL", "a"}, shell: []string{"bash", "-ec"}, expectedArgv: []string{"bash", "-ec", "a"}},
		"unknown type":  {test: []string{"\x1b[2J", "a"}, expectedWarning: `its type is "\x1b[2J"`},
		"no command":    {test: []string{"CMD"}, expectedWarning: "its command is empty"},
		"long command":  {test: []string{"CMD", strings.Repeat("a", 20000)}, expectedWarning: "has 20000 bytes"},
	} {
		t.Run(name, func(t *testing.T) {
			img := newCheckedImage(testCase.test...)
			img.Config.Shell = testCase.shell
			request := newImageRequest(pod.Spec{Containers: []pod.Container{{Name: "app"}}}, img)
			recordHealthChecks(request)
			testutil.AssertDeepEqual(t, request.Revision.HealthChecks["app"].Action.Exec, testCase.expectedArgv)
			testutil.AssertEqual(t, "has warnings", len(request.Warnings) > 0, testCase.expectedWarning != "")
			testutil.AssertContains(t, strings.Join(request.Warnings, "\n"), testCase.expectedWarning)
		})
	}
}

func TestConvertHealthCheck_Options(t *testing.T) {
	img := newCheckedImage("CMD", "check")
	expected := pod.Probe{
		Action: pod.Action{Exec: []string{"check"}}, Period: 30 * time.Second, Timeout: 30 * time.Second,
		SuccessThreshold: 1, FailureThreshold: 3,
	}
	testutil.AssertDeepEqual(t, *testutil.MustGet(convertHealthCheck(img)), expected)

	test := img.Config.Healthcheck.Test
	img.Config.Healthcheck = &v1.HealthConfig{Test: test, Interval: -1, Timeout: -1, StartPeriod: -1, Retries: -1}
	testutil.AssertDeepEqual(t, *testutil.MustGet(convertHealthCheck(img)), expected)

	img.Config.Healthcheck = &v1.HealthConfig{
		Test: test, Interval: time.Millisecond, Timeout: time.Second, StartPeriod: time.Minute, Retries: 5,
	}
	img.HealthCheckStartInterval = 2 * time.Second
	testutil.AssertDeepEqual(t, *testutil.MustGet(convertHealthCheck(img)), pod.Probe{
		Action: expected.Action, Period: minHealthCheckInterval, Timeout: time.Second, StartPeriod: time.Minute, StartInterval: 2 * time.Second,
		SuccessThreshold: 1, FailureThreshold: 5,
	})
}

func TestRecordHealthChecks_SelectsContainers(t *testing.T) {
	spec := pod.Spec{Containers: []pod.Container{
		{Name: "init", Role: pod.RoleInit}, {Name: "probed", ReadinessProbe: &pod.Probe{}}, {Name: "app", LivenessProbe: &pod.Probe{}},
	}}
	request := newImageRequest(spec, newCheckedImage("CMD", "check"))
	recordHealthChecks(request)
	if _, exists := request.Revision.HealthChecks["app"]; !exists || len(request.Revision.HealthChecks) != 1 {
		t.Errorf("expected a check for container app only, got %+v", request.Revision.HealthChecks)
	}

	spec.Job = true
	request = newImageRequest(spec, newCheckedImage("CMD", "check"))
	recordHealthChecks(request)
	testutil.AssertEqual(t, "check count of a job", len(request.Revision.HealthChecks), 0)
}

func TestRecordContents_ImageVolumes(t *testing.T) {
	mounts := []pod.Mount{{Path: "/cache"}}
	spec := pod.Spec{Containers: []pod.Container{{Name: "a", Mounts: mounts}, {Name: "b", Mounts: mounts}}}
	request := newImageRequest(spec, &image.Image{Config: v1.Config{Volumes: map[string]struct{}{"/data/": {}, "/cache": {}, "/conf": {}}}})
	recordContents(request.Revision, request.Contents)
	testutil.AssertDeepEqual(t, request.Revision.ImageVolumes, []string{"/conf", "/data"})
	testutil.AssertEqual(t, "HasImageVolumes", request.Revision.HasImageVolumes, true)
}

func TestRecordHealthChecks_OverrideInheritsZeroFields(t *testing.T) {
	img := newCheckedImage("CMD", "check")
	img.Config.Healthcheck.Retries = 9
	request := newImageRequest(pod.Spec{Containers: []pod.Container{
		{Name: "interval", HealthCheck: &pod.HealthCheck{Interval: time.Second}},
		{Name: "command", HealthCheck: &pod.HealthCheck{Test: []string{"CMD", "other"}}},
		{Name: "disabled", HealthCheck: &pod.HealthCheck{Test: []string{"NONE"}}},
	}}, img)
	recordHealthChecks(request)
	newProbe := func(command string, period time.Duration) pod.Probe {
		return pod.Probe{
			Action: pod.Action{Exec: []string{command}}, Period: period, Timeout: 30 * time.Second, SuccessThreshold: 1, FailureThreshold: 9,
		}
	}
	testutil.AssertDeepEqual(t, request.Revision.HealthChecks,
		map[string]pod.Probe{"interval": newProbe("check", time.Second), "command": newProbe("other", 30*time.Second)})
}
