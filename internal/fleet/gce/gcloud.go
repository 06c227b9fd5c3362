package gce

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"gopkg.in/ini.v1"
)

// GcloudConfig has the properties of gcloud that Berth uses. Any of them may be empty.
type GcloudConfig struct{ Project, Zone, Region string }

func getGcloudConfigDir() string {
	return cmp.Or(os.Getenv("CLOUDSDK_CONFIG"), getDefaultGcloudConfigDir())
}

// LoadGcloudConfig reads gcloud's environment variables and its active configuration, without running gcloud. A missing
// configuration is not an error. After an error, the result has the values of the environment.
func LoadGcloudConfig() (GcloudConfig, error) {
	file, err := loadActiveConfiguration()
	if err != nil {
		file = ini.Empty()
		err = fmt.Errorf("read gcloud's configuration: %w", err)
	}
	getProperty := func(section, name string) string {
		return cmp.Or(os.Getenv(strings.ToUpper("cloudsdk_"+section+"_"+name)), file.Section(section).Key(name).String())
	}
	return GcloudConfig{
		Project: getProperty("core", "project"), Zone: getProperty("compute", "zone"), Region: getProperty("compute", "region"),
	}, err
}

func loadActiveConfiguration() (*ini.File, error) {
	name := os.Getenv("CLOUDSDK_ACTIVE_CONFIG_NAME")
	if name == "" {
		content, err := os.ReadFile(filepath.Join(getGcloudConfigDir(), "active_config"))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		name = cmp.Or(strings.TrimSpace(string(content)), "default")
	}
	// These options match Python's configparser, which gcloud uses.
	options := ini.LoadOptions{Loose: true, InsensitiveKeys: true, IgnoreInlineComment: true, AllowPythonMultilineValues: true}
	return ini.LoadSources(options, filepath.Join(getGcloudConfigDir(), "configurations", "config_"+name))
}
