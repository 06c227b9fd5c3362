package host

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/account"
	"berth/internal/platform/errdefs"
	"berth/internal/platform/fsutil"
	"berth/internal/reconciler/launcher"
	"berth/internal/supervisor/oci"
)

var _ interface {
	launcher.Provisioner
	launcher.TaskBuilder
	launcher.RunInspector
	launcher.RunReleaser
	launcher.RunLister
	launcher.PodFinalizer
} = (*Module)(nil)

// ProvisionRun sets the Runtime of run, creates what its containers share, and sets each one's user and WithRootfs.
func (m *Module) ProvisionRun(ctx context.Context, run *launcher.Run) (err error) {
	if run.Runtime, err = oci.FindRuntime(ctx, m.config.RuntimePath); err != nil {
		return err
	}
	shared := locateSharedMounts(run)
	if err := shared.createMounts(run); err != nil {
		return err
	}
	return run.ForEachContainer(launcher.HasImage, func(container *launcher.Container) error {
		img := run.Contents.Images[container.Spec.Name]
		container.Mounts = shared.listMounts(container.Spec.Security.ReadOnlyRoot)
		container.WithRootfs = func(fn func(root string) error) error {
			root := filepath.Join(run.BundleDir, "image")
			return oci.Rootfs{Layers: img.LayerDirs}.WithMount(root, nil, func() error { return fn(root) })
		}
		return resolveUser(ctx, container, img.Config.User)
	})
}

// resolveUser sets the user of container from its security settings and its image's /etc/passwd.
func resolveUser(ctx context.Context, container *launcher.Container, imageUser string) error {
	security := container.Spec.Security
	hostUser, err := account.Lookup(ctx, security.HostUser)
	if err != nil {
		return err
	}
	if hostUser != nil {
		security.UID = &hostUser.UID
		security.GID = &hostUser.GID
	}
	return container.WithRootfs(func(root string) error {
		user, err := oci.LookupUser(root, imageUser, security)
		container.User = user.User
		container.HomeDir = user.Home
		return err
	})
}

// BuildTasks writes the OCI config of each container that has an image, and gives it one task.
func (m *Module) BuildTasks(ctx context.Context, run *launcher.Run) error {
	return run.ForEachContainer(launcher.HasImage, func(container *launcher.Container) error {
		name := container.Spec.Name
		img := run.Contents.Images[name]
		compat := run.Revision.Spec.Compat
		imageTask := &supervisorapi.ImageTask{
			Runtime: run.Runtime, ConfigPath: filepath.Join(run.BundleDir, name+".json"),
			Rootfs:     supervisorapi.Rootfs{Layers: img.LayerDirs},
			ScratchDir: filepath.Join(run.ScratchDir, name), PreserveWritableLayer: compat.PreserveWritableLayer,
			SharePID: run.Revision.Spec.SharePID, EmulateDocker: compat.EmulatesDocker() || compat.Compose,
		}
		if compat.EmulatesDocker() {
			imageTask.CopiedFiles = locateSharedMounts(run).listDockerFiles()
		} else if err := addTerminationFile(run, container, imageTask); err != nil {
			return err
		}
		for _, mount := range container.Mounts {
			if mount.DeferredSubPath != nil {
				imageTask.SubPathMounts = append(imageTask.SubPathMounts, *mount.DeferredSubPath)
			}
		}
		if err := m.writeConfig(ctx, run, container, imageTask.ConfigPath); err != nil {
			return err
		}
		if err := os.MkdirAll(imageTask.ScratchDir, 0o700); err != nil {
			return err
		}
		task := container.BaseTask
		task.Image = imageTask
		task.StopSignal = cmp.Or(task.StopSignal, img.Config.StopSignal)
		container.SetTasks(task)
		return nil
	})
}

func (m *Module) writeConfig(ctx context.Context, run *launcher.Run, container *launcher.Container, path string) error {
	resolved, err := run.ResolveContainer(container.Spec)
	if err != nil {
		return err
	}
	resolved.Env = slices.Concat(resolved.Env, container.ExtraEnv)
	settings := oci.Container{
		Pod: &run.Revision.Spec, Spec: container.Spec, Resolved: resolved, Image: run.Contents.Images[container.Spec.Name].Config,
		User: oci.User{User: container.User, Home: container.HomeDir}, Hostname: run.Hostname, SeccompDir: m.config.SeccompDir,
		NetworkNamespace: run.Network.Namespace, IPCNamespace: locateSharedMounts(run).ipcNamespace, HostMemoryBytes: run.HostMemoryBytes,
	}
	if settings.AppArmorProfile, err = m.selectAppArmorProfile(ctx, run, container.Spec.Security); err != nil {
		return err
	}
	for _, mount := range container.Mounts {
		settings.Binds = append(settings.Binds, oci.Bind{
			Source: mount.Source, Destination: mount.Destination, ReadOnly: mount.ReadOnly, RecursiveReadOnly: mount.RecursiveReadOnly,
			HostToContainerPropagation: mount.HostToContainerPropagation,
		})
	}
	config, err := settings.BuildConfig()
	if err != nil {
		return err
	}
	if run.ArgumentContainsSecret(container.Spec, config.Process.Args[0]) {
		return errdefs.Permanent(errors.New("a secret cannot be part of the program's name, which the runtime prints if it cannot run it"))
	}
	return fsutil.ReplaceJSONWithBackup(path, config)
}
