//go:build linux

package compose_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"berth/internal/cli/bundle"
	"berth/internal/intent/manifest"
	"berth/internal/pod"
	"berth/test/testutil"
)

const (
	projectName = "project"
	// firstSelectedPort starts the range of the host ports that Berth selects itself.
	firstSelectedPort = 61000
)

// serviceSummary is what the test compares of one service.
type serviceSummary struct {
	Image, User, WorkingDir         string
	Entrypoint, Command, HealthTest []string
	MemoryLimit                     int64
	// These are sorted.
	Environment, Ports, Volumes, Networks, Dependencies []string
}

func (s *serviceSummary) sortLists() {
	for _, list := range [][]string{s.Environment, s.Ports, s.Volumes, s.Networks, s.Dependencies} {
		slices.Sort(list)
	}
}

// BERTH_COMPOSE_FILES adds files to those in testdata. It is a list of paths in the syntax of PATH.
func TestParse_EqualsDockerComposeConfig(t *testing.T) {
	paths := slices.Concat(testutil.MustGet(filepath.Glob("testdata/*/compose.yaml")), filepath.SplitList(os.Getenv("BERTH_COMPOSE_FILES")))
	for _, filePath := range paths {
		t.Run(filePath, func(t *testing.T) {
			t.Parallel()
			absolutePath := testutil.MustGet(filepath.Abs(filePath))
			expected := runDockerCompose(t, absolutePath)
			text := string(testutil.MustGet(os.ReadFile(absolutePath)))
			lookupEnv := func(name string) (string, bool) {
				value, ok := map[string]string{"PWD": expected.directory}[name]
				return value, ok
			}
			options := bundle.Options{ProjectName: projectName, InlineSecrets: true, VerbatimFiles: true, LookupEnv: lookupEnv}
			project := bundle.Load(absolutePath, text, options)
			testutil.AssertDeepEqual(t, project.Errors, nil)
			application, err := manifest.ParseApplication(pod.KeyApplicationPrefix+projectName, project.Text)
			testutil.RequireNoError(t, err)
			t.Logf("%d services; warnings: %q", len(application.Members), slices.Concat(project.Warnings, application.Warnings))
			expected.assertEqual(t, application)

			// The agent must read a file without neighbors alike when it is set as it is.
			if neighbors := testutil.MustGet(os.ReadDir(filepath.Dir(absolutePath))); len(neighbors) == 1 {
				application, err = manifest.ParseApplication(pod.KeyApplicationPrefix+projectName, text)
				testutil.RequireNoError(t, err)
				expected.assertEqual(t, application)
			}
		})
	}
}

// dockerConfig is the output of docker compose config.
type dockerConfig struct {
	directory string
	Services  map[string]dockerService
	Volumes   map[string]struct{ Name string }
}

type dockerService struct {
	Image, User         string
	WorkingDir          string `json:"working_dir"`
	Entrypoint, Command []string
	Environment         map[string]*string
	Ports               []struct {
		HostIP              string `json:"host_ip"`
		Published, Protocol string
		Target              uint16
	}
	Volumes []struct {
		Type, Source, Target string
		ReadOnly             bool `json:"read_only"`
	}
	Tmpfs       []string
	Networks    map[string]json.RawMessage
	DependsOn   map[string]struct{ Condition string } `json:"depends_on"`
	HealthCheck struct{ Test []string }
	MemoryLimit int64 `json:"mem_limit,string"`
	Deploy      struct {
		Resources struct {
			Limits struct {
				Memory int64 `json:",string"`
			}
		}
	}
}

// runDockerCompose needs no daemon.
func runDockerCompose(t *testing.T, filePath string) dockerConfig {
	command := exec.CommandContext(t.Context(), "docker-compose",
		"--file", filePath, "--project-name", projectName, "config", "--format", "json")
	command.Env = []string{"HOME=" + t.TempDir(), "DOCKER_HOST=unix://" + filepath.Join(t.TempDir(), "missing.sock")}
	command.Dir = filepath.Dir(filePath)
	command.Env = append(command.Env, "PWD="+command.Dir)
	var stderr strings.Builder
	command.Stderr = &stderr
	output, err := command.Output()
	if err != nil {
		t.Fatalf("docker-compose config: %v: %s", err, &stderr)
	}
	config := dockerConfig{directory: command.Dir}
	// The output is a Compose file again, so each dollar sign is escaped.
	testutil.RequireNoError(t, json.Unmarshal(bytes.ReplaceAll(output, []byte("$$"), []byte("$")), &config))
	return config
}

func (c dockerConfig) assertEqual(t *testing.T, application manifest.Application) {
	t.Helper()
	expected, actual := map[string]serviceSummary{}, map[string]serviceSummary{}
	for name, service := range c.Services {
		expected[name] = c.summarizeService(service)
	}
	for _, member := range application.Members {
		name := member.Spec.Membership.Member
		actual[name] = c.summarizeSpec(member.Spec, c.Services[name])
	}
	testutil.AssertDeepEqual(t, actual, expected)
}

func formatVolume(kind, source, target string, isReadOnly bool) string {
	return fmt.Sprintf("%s %s at %s, read-only: %t", kind, source, target, isReadOnly)
}

func (c dockerConfig) summarizeService(service dockerService) serviceSummary {
	summary := serviceSummary{
		Image: service.Image, User: service.User, WorkingDir: service.WorkingDir, Entrypoint: service.Entrypoint,
		Command: slices.Concat(service.Command), HealthTest: service.HealthCheck.Test,
		MemoryLimit: cmp.Or(service.MemoryLimit, service.Deploy.Resources.Limits.Memory),
	}
	if service.Entrypoint != nil && len(service.Entrypoint) == 0 {
		summary.Entrypoint = []string{""}
	}
	for name, value := range service.Environment {
		if value != nil {
			summary.Environment = append(summary.Environment, name+"="+*value)
		}
	}
	for _, port := range service.Ports {
		summary.Ports = append(summary.Ports, fmt.Sprintf("%s %s:%d/%s", cmp.Or(port.HostIP, "::"), port.Published, port.Target, port.Protocol))
	}
	for _, volume := range service.Volumes {
		source := volume.Source
		switch volume.Type {
		case "volume":
			source = c.Volumes[source].Name
		case "bind":
			source = path.Clean(source)
		}
		summary.Volumes = append(summary.Volumes, formatVolume(volume.Type, source, volume.Target, volume.ReadOnly))
	}
	for _, tmpfs := range service.Tmpfs {
		target, _, _ := strings.Cut(tmpfs, ":")
		summary.Volumes = append(summary.Volumes, formatVolume("tmpfs", "", target, false))
	}
	for name := range service.Networks {
		summary.Networks = append(summary.Networks, name)
	}
	for name, dependency := range service.DependsOn {
		if _, isActive := c.Services[name]; isActive {
			summary.Dependencies = append(summary.Dependencies, projectName+"-"+name+" "+dependency.Condition)
		}
	}
	summary.sortLists()
	return summary
}

func (c dockerConfig) summarizeSpec(spec pod.Spec, service dockerService) serviceSummary {
	container := spec.Containers[len(spec.Containers)-1]
	resolved := container.Resolve(nil, nil)
	summary := serviceSummary{
		Image: container.Image, User: formatUser(container.Security), WorkingDir: container.WorkingDir, Entrypoint: resolved.Command,
		Command: resolved.Args, Environment: resolved.Env, MemoryLimit: container.Resources.MemoryLimit,
	}
	if container.HealthCheck != nil {
		summary.HealthTest = container.HealthCheck.Test
	}
	for _, port := range container.Ports {
		published := fmt.Sprint(port.HostPort)
		if port.HostPort >= firstSelectedPort {
			published = ""
		}
		if port.HostPort != 0 {
			hostIP := cmp.Or(port.HostIP, "0.0.0.0")
			summary.Ports = append(summary.Ports, fmt.Sprintf("%s %s:%d/%s", hostIP, published, port.ContainerPort, port.Protocol))
		}
	}
	for _, mount := range container.Mounts {
		if !strings.HasPrefix(mount.Volume, "config-") && !strings.HasPrefix(mount.Volume, "secret-") {
			volume, _ := spec.FindVolume(mount.Volume)
			kind, source := c.describeVolume(volume, mount, service)
			summary.Volumes = append(summary.Volumes, formatVolume(kind, source, mount.Path, mount.ReadOnly))
		}
	}
	for _, tmpfs := range container.Tmpfs {
		summary.Volumes = append(summary.Volumes, formatVolume("tmpfs", "", tmpfs.Path, false))
	}
	for _, network := range spec.Membership.Networks {
		summary.Networks = append(summary.Networks, network.Name)
	}
	conditions := map[pod.DependencyCondition]string{
		pod.DependencyStarted: "service_started", pod.DependencyReady: "service_healthy",
		pod.DependencySucceeded: "service_completed_successfully",
	}
	for _, dependency := range spec.Policy.DependsOn {
		summary.Dependencies = append(summary.Dependencies, string(dependency.Pod)+" "+conditions[dependency.Condition])
	}
	summary.sortLists()
	return summary
}

func formatUser(security pod.Security) string {
	formatAccount := func(id *uint32, name string) string {
		if id != nil {
			return fmt.Sprint(*id)
		}
		return name
	}
	return strings.TrimSuffix(formatAccount(security.UID, security.UserName)+":"+formatAccount(security.GID, security.GroupName), ":")
}

// describeVolume returns the type and the source of volume in Docker's terms. Embedded files have no source, so theirs is that of
// the same mount in service, if it has the same content.
func (c dockerConfig) describeVolume(volume pod.Volume, mount pod.Mount, service dockerService) (kind, source string) {
	switch {
	case volume.HostPath != nil:
		return "bind", volume.HostPath.Path
	case volume.Bind != nil:
		return "bind", path.Join(c.directory, strings.ReplaceAll(volume.Bind.Path, "%2E%2E", ".."))
	case strings.HasPrefix(volume.Name, "anonymous-"):
		return "volume", ""
	case volume.Files == nil:
		return "volume", volume.NamedVolume
	}
	for _, candidate := range service.Volumes {
		directory := strings.TrimSuffix(candidate.Source, mount.SubPath)
		isDifferent := func(file pod.File) bool {
			data, err := os.ReadFile(path.Join(directory, file.Path))
			return !file.Mode.IsDir() && (err != nil || !bytes.Equal(data, file.Data))
		}
		_, statErr := os.Stat(candidate.Source)
		isComplete := len(volume.Files.Items) > 0 || statErr != nil
		if candidate.Target == mount.Path && isComplete && !slices.ContainsFunc(volume.Files.Items, isDifferent) {
			return "bind", candidate.Source
		}
	}
	return "bind", "other content"
}
