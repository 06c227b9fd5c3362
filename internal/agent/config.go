package agent

import (
	"berth/internal/api/consulkv"
	"berth/internal/cfg"
	"berth/internal/modules/consul"
	"berth/internal/reconciler"
	"berth/internal/reconciler/launcher"
	"berth/internal/state/layout"
)

func newLauncherConfig(config cfg.Config, paths layout.Layout) launcher.Config {
	return launcher.Config{Paths: paths, MaxLogBytes: config.Logs.MaxSize, Commands: launcher.HostCommands{
		LogArgv: config.Logs.Command, LogExemptPods: config.Logs.CommandExempt,
		FinishArgv: config.Hooks.FinishCommand, FinishTimeout: config.Hooks.Timeout,
	}}
}

func newReconcilerConfig(config cfg.Config, bootID string) reconciler.Config {
	reconcilerConfig := reconciler.Config{BootID: bootID, SourceTimeout: config.Metadata.BootTimeout}
	// Without a health endpoint, no load balancer can be told to drain a run.
	if config.Network.HealthAddress != "" {
		reconcilerConfig.DrainDuration = config.Network.DrainTime
	}
	return reconcilerConfig
}

func isConsulEnabled(config cfg.Config) bool {
	return config.Modules.Consul && config.Consul.Address != ""
}

func newConsulConfig(config cfg.Config, paths layout.Layout, nodeName string) consul.Config {
	section := config.Consul
	return consul.Config{
		Enabled: isConsulEnabled(config), NodeName: nodeName, StateFile: paths.ConsulStateFile(),
		Client: consulkv.Config{
			Address: section.Address, Token: section.Token, TokenFile: section.TokenFile,
			CAFile: section.CAFile, CertFile: section.CertFile, KeyFile: section.KeyFile,
		},
	}
}
