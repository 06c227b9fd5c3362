package pull

import (
	"context"
	"errors"

	"berth/internal/api/control"
	"berth/internal/api/supervisorapi"
	"berth/internal/cfg"
	"berth/internal/metadata"
	"berth/internal/platform/hostinfo"
	"berth/internal/platform/httpclient"
	"berth/internal/pod"
	"berth/internal/resource/image"
	"berth/internal/resource/secret"
	"berth/internal/state/layout"
	"berth/internal/state/podstore"
)

// pullWithoutAgent writes to the image store in stateDir, with the agent's lock and the default config file.
func pullWithoutAgent(ctx context.Context, stateDir string, request control.PullRequest) ([]string, error) {
	config, err := cfg.Load("")
	if err != nil {
		return nil, err
	}
	paths, err := layout.New(stateDir)
	if err != nil {
		return nil, err
	}
	lock, err := podstore.LockStateDirectory(paths)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	bootID, err := hostinfo.ReadBootID()
	if err != nil {
		return nil, err
	}

	server := metadata.New()
	clients := httpclient.NewFactory(httpclient.Options{GetToken: server.GetToken, InsecureHosts: config.Registry.PlainHTTP})
	resolver := secret.NewResolver(secret.Options{Client: clients.NewGoogleAPIClient(), GetProject: server.GetProject})
	pullSecrets, err := resolver.Fetch(ctx, &pod.Spec{PullSecrets: request.PullSecrets})
	if err != nil {
		return nil, err
	}
	options := image.Options{BootID: bootID, HTTPClients: clients, Mirrors: config.Registry.Mirrors, OnComputeEngine: server.IsComputeEngine()}
	options.ListRunLayers = func() []string { return supervisorapi.ListRunLayers(paths) }
	options.UseDockerFiles()
	store, err := image.Open(paths.ImagesDir(), options)
	if err != nil {
		return nil, err
	}
	digests, err := store.Preload(ctx, request.Images, pullSecrets.DockerConfigs())
	if err != nil {
		return nil, errors.New(pullSecrets.Redact(err.Error()))
	}
	return digests, nil
}
