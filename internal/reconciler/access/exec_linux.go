package access

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/opencontainers/runtime-spec/specs-go"

	"berth/internal/api/control"
	"berth/internal/api/supervisorapi"
	"berth/internal/platform/fsutil"
	"berth/internal/platform/process"
	"berth/internal/platform/rootdir"
	"berth/internal/pod"
	"berth/internal/supervisor/oci"
)

// buildContainerCommand applies the overrides to the supervisor's process file, so they also work with an older supervisor.
func (s *Service) buildContainerCommand(ctx context.Context, found target, request control.ExecRequest) (process.Command, error) {
	command, err := s.deps.Supervisor.BuildExecCommand(ctx, found.runID, found.status.AttemptID, request.Argv, request.TTY)
	if err != nil {
		return command, err
	}
	index, isRuntime := supervisorapi.FindProcessFile(command)
	if !isRuntime {
		return command, fmt.Errorf("the supervisor's command for pod %s has no process file", found.pod)
	}
	processSpec, err := fsutil.ReadJSON[specs.Process](command.Argv[index])
	if err != nil {
		return command, err
	}
	rootPath := fmt.Sprintf("/proc/%d/root", found.status.ProcessID.PID)
	root, err := rootdir.Open(rootPath)
	if err != nil {
		return command, fmt.Errorf("pod %s has no running container %q: %w", found.pod, found.container.Name, err)
	}
	defer root.Close()
	if err := overrideProcess(&processSpec, request.Overrides, rootPath, found.container.Security); err != nil {
		return command, err
	}
	// A main process that has called chroot does not show the root in which the command will run.
	if link, _ := os.Readlink(rootPath); link == "/" {
		if err := oci.CheckCommand(root, &processSpec); err != nil {
			return command, err
		}
	}
	if !request.Overrides.IsZero() {
		command.Argv[index], err = writeProcessFile(filepath.Dir(command.Argv[index]), processSpec)
	}
	return command, err
}

// overrideProcess resolves a user in the container whose root is at rootPath. The user keeps the supplementary groups of security.
func overrideProcess(processSpec *specs.Process, overrides control.ExecOverrides, rootPath string, security pod.Security) error {
	if overrides.User != "" {
		user, err := oci.LookupUser(rootPath, overrides.User, pod.Security{Groups: security.Groups, GroupNames: security.GroupNames})
		if err != nil {
			return fmt.Errorf("--user %q: %w", overrides.User, err)
		}
		// As in Docker, a HOME that the image or the manifest sets applies to every user.
		original, _ := oci.LookupUser(rootPath, strconv.Itoa(int(processSpec.User.UID)), pod.Security{})
		if slices.Contains(processSpec.Env, "HOME="+original.Home) {
			processSpec.Env = pod.MergeEnv(processSpec.Env, []string{"HOME=" + user.Home})
		}
		processSpec.User = user.User
	}
	processSpec.Env = pod.MergeEnv(processSpec.Env, overrides.Env)
	if path.IsAbs(overrides.WorkDir) {
		processSpec.Cwd = overrides.WorkDir
	} else {
		processSpec.Cwd = path.Join(processSpec.Cwd, overrides.WorkDir)
	}
	return nil
}

// writeProcessFile stores processSpec in the attempt's bundle, which is in memory and is removed with the attempt. The name is a
// hash of the content, so a repeated command adds no file.
func writeProcessFile(bundleDir string, processSpec specs.Process) (string, error) {
	content, err := json.Marshal(processSpec)
	if err != nil {
		return "", err
	}
	temporaryPath := filepath.Join(bundleDir, rand.Text())
	defer os.Remove(temporaryPath)
	if err := os.WriteFile(temporaryPath, content, 0o600); err != nil {
		return "", err
	}
	filePath := filepath.Join(bundleDir, string(pod.ComputeHash(string(content)))+".json")
	return filePath, os.Rename(temporaryPath, filePath)
}
