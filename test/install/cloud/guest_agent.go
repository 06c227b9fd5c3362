//go:build install && linux

package main

import (
	"encoding/json"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

const (
	pluginRecordDir = "/var/lib/google-guest-agent/1234/agent_state/plugin_info"
	// decemberFile selects the guest agent of December 2026 in place of that of August 2026.
	decemberFile = "/cloud/guest-agent-december"
	// failLaunchFile makes the next guest agent's first launch fail. That guest agent deletes the file.
	failLaunchFile = "/cloud/fail-launch"
)

// guestAgent reproduces the plugin manager of Google's guest agent. Both versions need the metadata server to start, discover
// plugins only at startup, exit on an invalid manifest, and kill their plugins on SIGTERM.
//
// The August version launches recorded plugins even if their manifest is missing, adopts those that are alive, and notifies
// systemd only after every launch. The December version keeps no record, launches in the background, drops a plugin whose
// first launch fails, and truncates the error log after a crash.
type guestAgent struct {
	isDecember bool

	mu      sync.Mutex
	plugins []*plugin
}

func runGuestAgent() {
	agent := &guestAgent{isDecember: pathExists(decemberFile)}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM)
	go agent.startPlugins()
	<-signals
	agent.mu.Lock()
	for _, plugin := range agent.plugins {
		plugin.killProcess()
	}
}

func (a *guestAgent) startPlugins() {
	for readMetadata("instance/id") == "" {
		time.Sleep(time.Second)
	}
	failLaunch := false
	manifests := map[string]manifest{}
	for _, path := range findFiles("/usr/lib/google/guest_agent/*/manifest.binpb") {
		// The core plugin's manifest is an empty placeholder.
		if name := filepath.Base(filepath.Dir(path)); name != "GuestAgentCorePlugin" {
			manifests[name] = readManifest(path)
			failLaunch = failLaunch || os.Remove(failLaunchFile) == nil
		}
	}
	if !a.isDecember {
		a.restoreRecordedPlugins(manifests)
	}
	for _, manifest := range manifests {
		if a.isDecember {
			go a.launchPlugin(manifest, failLaunch)
		} else {
			a.launchPlugin(manifest, failLaunch)
		}
	}
	_, err := daemon.SdNotify(false, daemon.SdNotifyReady)
	exitOnError(err)
}

// restoreRecordedPlugins adopts or stops each recorded plugin, and leaves in manifests those that must be launched.
func (a *guestAgent) restoreRecordedPlugins(manifests map[string]manifest) {
	for _, path := range findFiles(pluginRecordDir + "/*.gob") {
		data, err := os.ReadFile(path)
		exitOnError(err)
		recorded := &plugin{}
		if json.Unmarshal(data, recorded) != nil {
			continue // A power loss has truncated the record.
		}
		name := recorded.Manifest.Name
		if _, found := manifests[name]; !found {
			manifests[name] = recorded.Manifest
		}
		switch {
		case !recorded.isHealthy():
		case manifests[name].Revision != recorded.Manifest.Revision:
			recorded.stopForUpgrade()
		default:
			delete(manifests, name)
			a.addPlugin(recorded)
			go a.monitorPlugin(recorded)
		}
	}
}

func (a *guestAgent) addPlugin(added *plugin) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.plugins = append(a.plugins, added)
}

func (a *guestAgent) launchPlugin(manifest manifest, failLaunch bool) {
	launched := &plugin{Manifest: manifest}
	a.addPlugin(launched)
	if err := launched.launchWithRetry(failLaunch); err != nil {
		log.Printf("launch of %s failed: %v", manifest.Name, err)
		if a.isDecember {
			return
		}
	}
	a.saveRecord(launched)
	go a.monitorPlugin(launched)
}

func (a *guestAgent) saveRecord(recorded *plugin) {
	if a.isDecember {
		return
	}
	data, err := json.Marshal(recorded)
	exitOnError(err)
	exitOnError(os.MkdirAll(pluginRecordDir, 0o700))
	exitOnError(os.WriteFile(filepath.Join(pluginRecordDir, recorded.Manifest.Name+".gob"), data, 0o600))
}

// monitorPlugin relaunches the plugin after two failed health checks in a row.
func (a *guestAgent) monitorPlugin(monitored *plugin) {
	const healthCheckInterval = 10 * time.Second
	failureCount := 0
	for range time.Tick(healthCheckInterval) {
		if monitored.isHealthy() {
			failureCount = 0
			continue
		}
		failureCount++
		if failureCount < 2 {
			continue
		}
		failureCount = 0
		monitored.killProcess()
		if a.isDecember {
			exitOnError(os.WriteFile(errorLogPath, nil, 0o600))
		}
		if err := monitored.launchWithRetry(false); err != nil {
			log.Printf("relaunch of %s failed: %v", monitored.Manifest.Name, err)
		}
		a.saveRecord(monitored)
	}
}
