package install

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"gopkg.in/ini.v1"
)

const (
	pluginName       = "Berth"
	manifestFileName = "manifest.binpb"
)

// guestAgent is the configuration of the guest agent's plugin manager on this host. The guest agent may not be installed.
type guestAgent struct {
	pluginDir           string
	stateDir            string
	localPluginsEnabled bool
}

func loadGuestAgent() (guestAgent, error) {
	defaults, configPath := getGuestAgentDefaults()
	return defaults.applyConfig(configPath)
}

// applyConfig returns g with the settings of the guest agent's config files. It uses the guest agent's parser options and
// precedence: configPath overrides its ".template" file, which overrides its ".distro" file.
func (g guestAgent) applyConfig(configPath string) (guestAgent, error) {
	file, err := ini.LoadSources(ini.LoadOptions{Loose: true, Insensitive: true, SkipUnrecognizableLines: true},
		configPath+".distro", configPath+".template", configPath)
	if err != nil {
		return g, fmt.Errorf("read guest agent config %s: %w", configPath, err)
	}
	section := file.Section("pluginconfig")
	return guestAgent{
		pluginDir:           section.Key("local_plugin_dir").MustString(g.pluginDir),
		stateDir:            section.Key("state_dir").MustString(g.stateDir),
		localPluginsEnabled: file.Section("core").Key("enable_local_plugins").MustBool(true),
	}, nil
}

func (g guestAgent) supportsPlugins(ctx context.Context) bool {
	return g.localPluginsEnabled && g.hasOtherPlugins() && isGuestAgentEnabled(ctx)
}

// hasOtherPlugins reports whether pluginDir has a manifest other than Berth's. This detects the guest agent versions that
// read manifests, because those ship with their own plugins.
func (g guestAgent) hasOtherPlugins() bool {
	return slices.ContainsFunc(findInSubdirs(g.pluginDir, manifestFileName), func(path string) bool { return path != g.manifestPath() })
}

// manifestPath returns the path of Berth's plugin manifest.
func (g guestAgent) manifestPath() string {
	return filepath.Join(g.pluginDir, pluginName, manifestFileName)
}

// listPluginRecords returns the state files from which the guest agent would relaunch Berth even without a manifest. There
// is one for each instance that has booted from this disk.
func (g guestAgent) listPluginRecords() []string {
	return findInSubdirs(g.stateDir, filepath.Join("agent_state", "plugin_info", pluginName+".gob"))
}

// findInSubdirs returns the existing paths of the form dir/*/name.
func findInSubdirs(dir, name string) []string {
	entries, _ := os.ReadDir(dir) // dir is missing if the guest agent is not installed.
	var paths []string
	for _, entry := range entries {
		if path := filepath.Join(dir, entry.Name(), name); pathExists(path) {
			paths = append(paths, path)
		}
	}
	return paths
}

func pathExists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
