package agent

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"berth/internal/api/supervisorapi"
	"berth/internal/cfg"
	"berth/internal/metadata"
	"berth/internal/supervisor"
	"berth/test/testutil"
	"berth/test/testutil/consul"
	"berth/test/testutil/vm"
)

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == supervisorapi.Subcommand { // The agent starts the supervisor from its own binary.
		if err := supervisor.Main(os.Args[2:]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	if len(os.Args) > 1 && os.Args[1] == supervisorapi.StarterSubcommand {
		if err := RunStarter(os.Args[2:]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	testutil.Main(m)
}

func TestAgent_ConsulWithoutMetadataServer(t *testing.T) {
	dir, server := t.TempDir(), consul.New(t)
	t.Cleanup(func() { vm.KillProcessesOf(t, dir) })
	archive := filepath.Join(dir, "app.tar.gz")
	if err := errors.Join(
		os.WriteFile(filepath.Join(dir, "run"), []byte("#!/bin/sh\nexec sleep 1000\n"), 0o755),
		exec.Command("tar", "-C", dir, "-czf", archive, "run").Run(),
	); err != nil {
		t.Fatal(err)
	}
	config := cfg.Default()
	config.Consul.Address = server.Address
	config.Consul.Node = "node"
	agent := New(Options{Config: config, StateDir: filepath.Join(dir, "state"), Log: slog.New(slog.NewTextHandler(t.Output(), nil))})
	agent.metadata = metadata.NewWithHosts()
	defer agent.Stop(t.Context())
	if err := agent.Start(t.Context()); err != nil {
		t.Fatal(err)
	}

	kv := server.Client.KV()
	manifest := fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: app, annotations: {berth/deletion-grace: 0s}},
  spec: {containers: [{name: app, artifact: {url: "file://%s"}, command: [./run]}]}}`, archive)
	if _, err := kv.Put(&api.KVPair{Key: "intent/node/app", Value: []byte(manifest)}, nil); err != nil {
		t.Fatal(err)
	}
	testutil.WaitUntil(t, time.Minute, func() error {
		reality, _, err := kv.Get("reality/node/app", nil)
		pods := agent.Report().Pods
		if err == nil && (reality == nil || string(reality.Value) != manifest || len(pods) != 1 || !pods[0].Ready) {
			return fmt.Errorf("reality %v, pods %+v", reality, pods)
		}
		return err
	})
	for _, module := range agent.Report().Modules {
		if module.Status != "succeeded" && module.ID != "metrics" {
			t.Errorf("module %s: %s %s", module.ID, module.Status, module.Error)
		}
	}

	if _, err := kv.Delete("intent/node/app", nil); err != nil {
		t.Fatal(err)
	}
	testutil.WaitUntil(t, time.Minute, func() error {
		if pods := agent.Report().Pods; len(pods) > 0 {
			return fmt.Errorf("pods %+v", pods)
		}
		return nil
	})
}
