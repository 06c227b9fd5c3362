package agent

import (
	"cmp"
	"os"
	"sync"

	"berth/internal/api/supervisorapi"
	konletcompat "berth/internal/compat/konlet"
	"berth/internal/compat/p2/hook"
	"berth/internal/intent"
	"berth/internal/intent/admission"
	"berth/internal/manager"
	"berth/internal/metadata"
	"berth/internal/modules/adopt"
	"berth/internal/modules/artifacts"
	"berth/internal/modules/autoupdate"
	"berth/internal/modules/consul"
	"berth/internal/modules/control"
	"berth/internal/modules/health"
	"berth/internal/modules/hooks"
	"berth/internal/modules/host"
	"berth/internal/modules/images"
	"berth/internal/modules/konlet"
	"berth/internal/modules/logs"
	"berth/internal/modules/metrics"
	"berth/internal/modules/network"
	"berth/internal/modules/p2"
	"berth/internal/modules/pods"
	"berth/internal/modules/prune"
	"berth/internal/modules/secrets"
	"berth/internal/modules/shutdown"
	"berth/internal/modules/state"
	"berth/internal/modules/status"
	"berth/internal/modules/trust"
	"berth/internal/modules/usage"
	"berth/internal/modules/volumes"
	"berth/internal/platform/bootwait"
	"berth/internal/platform/clock"
	"berth/internal/platform/httpclient"
	"berth/internal/pod"
	"berth/internal/reconciler"
	"berth/internal/reconciler/access"
	"berth/internal/reconciler/launcher"
	networkresource "berth/internal/resource/network"
	"berth/internal/resource/secret"
	"berth/internal/state/eventlog"
	"berth/internal/state/layout"
	"berth/internal/state/termination"
	supervisorclient "berth/internal/supervisor/client"
)

// assembleModules creates every module and passes it its dependencies. It performs no I/O in paths or on the network.
func (a *Agent) assembleModules(paths layout.Layout, bootID string) *assembly {
	config, log, mgr := a.options.Config, a.options.Log, a.manager
	hostname, _ := os.Hostname() // With an empty name, the consul module fails and hooks get an empty variable.
	nodeName := cmp.Or(config.Consul.Node, hostname)

	// Services that several modules use.
	events := eventlog.NewRecorder(layout.EventsDir(paths.StateDir), log)
	metricsModule := metrics.New(mgr, metrics.Config{Enabled: config.Metrics.Enabled, Address: config.Metrics.Address},
		metrics.Dependencies{GetReport: a.Report, SubscribeEvents: events.Subscribe})
	queue := reconciler.NewQueue(metricsModule.NewQueueMetrics())
	snapshots := reconciler.NewSnapshots()
	steadyClock := clock.Open(paths.RunDir)
	intents := intent.NewCache(log, queue.Add, a.listSources()...)
	supervisor := supervisorclient.New(paths, bootID, queue.Add)
	vm := &machine{paths: paths, getFirmware: sync.OnceValue(metadata.ReadFirmware)}
	httpClients := httpclient.NewFactory(httpclient.Options{GetToken: a.metadata.GetToken, InsecureHosts: config.Registry.PlainHTTP})
	podLauncher := launcher.New(newLauncherConfig(config, paths),
		launcher.Dependencies{Supervisor: supervisor, BootWaiter: bootwait.New(paths.RunDir)})

	// Modules that the reconciler depends on.
	stateModule := state.New(mgr, paths)
	p2Module := p2.New(mgr, paths.HomesDir(), podLauncher)
	hooksModule := hooks.New(mgr, hooks.Dependencies{ReadHookEnv: p2Module.ReadHookEnv, Runner: hook.New(hook.Options{
		Directory: config.Hooks.Directory, Required: config.Hooks.Required, Timeout: config.Hooks.Timeout,
		Node: nodeName, PodRoot: paths.HomesDir(), Log: log,
	})})
	trustModule := trust.New(mgr, config.Trust, admission.Dependencies{
		Intents: intents, GetIdentity: vm.getIdentity, OnUntrusted: hooksModule.OnUntrusted, EnqueuePod: queue.Add,
		ListRecords: snapshots.ListRecords,
	})
	secretsModule := secrets.New(mgr, paths, a.newSecretResolver(httpClients))
	networkModule := network.New(mgr, networkresource.Options{
		ID: paths.ID, RunDir: paths.RunDir, StateDir: paths.StateDir,
		Range: config.Network.Range, MetadataHost: os.Getenv(metadata.HostEnv), Log: log,
		ListHostsFiles: func(run pod.RunID) []string { return listHostsFiles(paths, bootID, run) },
	}, network.Dependencies{Pods: snapshots, ListDeclaredPods: intents.ListNames})
	shutdownModule := shutdown.New(mgr, shutdown.Dependencies{
		Metadata: a.metadata, Supervisor: supervisor, GetReport: a.Report, RecordEvent: events.Record, ToWall: steadyClock.ToWall,
	})
	healthModule := health.New(mgr, config.Network.HealthAddress, health.Dependencies{
		Clock: steadyClock, Pods: snapshots, EnqueuePod: queue.Add, OpenPort: networkModule.OpenPort,
		CanServe: func() bool { return !shutdownModule.IsImminent() && supervisor.IsResponding() },
	})
	logsModule := logs.New(mgr, logs.Config{Enabled: config.Modules.Logs, Paths: paths, MaxBytes: config.Logs.MaxSize}, logs.Dependencies{
		Metadata: a.metadata, Client: httpClients.NewGoogleAPIClient(), Pods: snapshots,
		WatchAttribute: intents.WatchAttribute, SetAgentLogProject: a.options.SetLogProject,
	})
	statusModule := status.New(mgr, config.Modules.Status,
		status.Dependencies{Metadata: a.metadata, Pods: snapshots, GetReport: shutdownModule.GetReport})
	shutdownModule.AddFlusher(logsModule)
	shutdownModule.AddFlusher(statusModule)

	podReconciler := reconciler.New(newReconcilerConfig(config, bootID), reconciler.Dependencies{
		Queue: queue, Snapshots: snapshots, Records: stateModule, Intents: networkModule.ObserveIntents(trustModule),
		Launcher: podLauncher, Supervisor: supervisor,
		Prober: healthModule, Network: networkModule, Secrets: secretsModule, Logs: logsModule, Events: events, Host: vm,
		Disk: stateModule, Metrics: mgr.NewScope(pods.ID), Clock: steadyClock, Log: log,
	})

	// Modules that depend on the reconciler.
	pruneModule := prune.New(mgr, config.Modules.Prune, prune.Dependencies{
		Pods: snapshots, ListDigests: podReconciler.ListDigests, MayPodExist: podReconciler.MayPodExist,
		WaitForSupervisor: supervisor.WaitUntilConnected,
		DeployResults:     events.SubscribeToResults(),
	})
	imagesModule := images.New(mgr,
		images.Config{
			Dir: paths.ImagesDir(), BootID: bootID, MaxBytes: config.Disk.ImageCap, MinFreeBytes: config.Disk.MinFree,
			Mirrors: config.Registry.Mirrors, OnComputeEngine: a.metadata.IsComputeEngine(),
		},
		images.Dependencies{
			HTTPClients: httpClients, FetchPullSecrets: secretsModule.FetchPullSecrets,
			ListRunLayers:    func() []string { return supervisorapi.ListRunLayers(paths) },
			ReclaimDiskSpace: pruneModule.ReclaimDiskSpace, DeployResults: events.SubscribeToResults(),
		})
	usageModule := usage.New(mgr, paths,
		usage.Dependencies{Pods: snapshots, Supervisor: supervisor, Prune: pruneModule.Prune, Now: steadyClock.Now})
	metricsModule.AddUsage(usageModule)
	volumesModule := volumes.New(mgr, paths, volumes.Dependencies{
		Pods: snapshots, ListDisks: a.metadata.ListDisks, FindExternalVolume: konletcompat.FindDockerVolume, GetRuns: supervisor.GetRuns,
		ListDeclaredPods: trustModule.ListDeclaredPods, WithStoredImage: imagesModule.WithStoredImage, EnqueuePod: queue.Add,
	})
	accessService := access.New(access.Config{Paths: paths, BootID: bootID, RuntimePath: config.Runtime.Path}, access.Dependencies{
		Pods: snapshots, Supervisor: supervisor, Images: imagesModule, GetDeclaredSpec: podReconciler.GetDeclaredSpec,
		LocateMounts: volumesModule.LocateMounts, Now: steadyClock.Now, Go: mgr.NewScope(control.ID).Go,
	})
	controlModule := control.New(mgr, paths.StateDir, control.Dependencies{
		Reconciler: podReconciler, Pods: snapshots, Prune: pruneModule.Prune, Pull: imagesModule.Preload, Usage: usageModule,
		// Termination messages stay on the VM, so no other module's report has them.
		GetReport:         func() pod.Report { return termination.NewStore(paths).AddMessages(shutdownModule.GetReport()) },
		WaitForSupervisor: supervisor.WaitUntilConnected, GetAddress: networkModule.GetAddress, Access: accessService,
	})

	// The registration list. Its order is that of the early stage's setup, and that of the launcher's steps.
	list := &assembly{
		bootID: bootID, queue: queue, snapshots: snapshots, reconciler: podReconciler,
		launcher: podLauncher, prune: pruneModule, usage: usageModule, control: controlModule,
	}
	list.addModule(manager.EarlyStage, stateModule)
	list.addModule(manager.LateStage, pods.New(mgr, pods.Dependencies{
		Metadata: a.metadata, Intents: intents, Reconciler: podReconciler, Pods: snapshots, SetIdentity: vm.setIdentity,
		EnqueuePod: queue.Add, ListDeclaredPods: trustModule.ListDeclaredPods, DeployResults: events.SubscribeToResults(),
	}))
	list.addModule(manager.LateStage, healthModule)
	list.addModule(manager.LateStage, secretsModule)
	list.addModule(manager.LateStage, networkModule)
	list.addModule(manager.EarlyStage, host.New(mgr,
		host.Config{Paths: paths, RuntimePath: config.Runtime.Path, SeccompDir: config.Runtime.SeccompDirectory}))
	list.addModule(manager.EarlyStage, trustModule)
	list.addModule(manager.EarlyStage, imagesModule)
	list.addModule(manager.EarlyStage, artifacts.New(mgr,
		artifacts.Config{
			Dir: paths.ArtifactsDir(), BootID: bootID, DefaultRegistry: config.Artifacts.Registry,
			MaxBytes: config.Disk.ArtifactCap, MinFreeBytes: config.Disk.MinFree,
		},
		artifacts.Dependencies{
			HTTPClients: httpClients, GetTrustPolicy: trustModule.GetPolicy,
			ReclaimDiskSpace: pruneModule.ReclaimDiskSpace, DeployResults: events.SubscribeToResults(),
		}))
	list.addModule(manager.EarlyStage, konlet.New(mgr, paths.StateDir, intents))
	list.addModule(manager.LateStage, volumesModule)
	list.addModule(manager.LateStage, p2Module)
	list.addModule(manager.LateStage, logsModule)
	list.addModule(manager.LateStage, hooksModule)
	list.addModule(manager.EarlyStage, adopt.New(mgr, adopt.Dependencies{
		RecordEvent: events.Record,
		Supervisor:  supervisor, Rescan: podLauncher.Rescan, LoadRecords: func() { podReconciler.LoadRecords(stateModule.TakeStoredRecords()) },
	}))
	list.addModule(manager.LateStage, pruneModule)
	list.addModule(manager.LateStage, autoupdate.New(mgr, autoupdate.Dependencies{
		Pods: snapshots, ResolveTag: imagesModule.ResolveTag, FetchPullSecrets: secretsModule.FetchPullSecrets, Refresh: podReconciler.Refresh,
	}))
	list.addModule(manager.LateStage, statusModule)
	list.addModule(manager.LateStage, shutdownModule)
	list.addModule(manager.LateStage, consul.New(mgr, newConsulConfig(config, paths, nodeName), intents, snapshots))
	list.addModule(manager.LateStage, usageModule)
	list.addModule(manager.LateStage, metricsModule)
	list.addModule(manager.LateStage, controlModule)
	return list
}

// listSources returns the sources whose snapshots the agent expects.
func (a *Agent) listSources() []pod.Source {
	var sources []pod.Source
	if a.metadata.IsAvailable() {
		sources = append(sources, pod.SourceInstance, pod.SourceProject)
	}
	if isConsulEnabled(a.options.Config) {
		sources = append(sources, pod.SourceConsul)
	}
	return sources
}

func (a *Agent) newSecretResolver(httpClients *httpclient.Factory) *secret.Resolver {
	if os.Getenv(metadata.DevEnv) != "" {
		return secret.NewLocalResolver(os.Getenv(metadata.DevSecretsEnv)).WithVersionDir(os.Getenv(metadata.DevSecretVersionsEnv))
	}
	return secret.NewResolver(secret.Options{Client: httpClients.NewGoogleAPIClient(), GetProject: a.metadata.GetProject})
}
