package gce

import (
	"os"
	"path/filepath"
	"testing"

	"cloud.google.com/go/auth"

	"berth/test/testutil"
)

// setGcloudFiles makes a new directory with files, by relative path, gcloud's only source of properties.
func setGcloudFiles(t *testing.T, files map[string]string) {
	dir := t.TempDir()
	testutil.RequireNoError(t, os.Mkdir(filepath.Join(dir, "configurations"), 0o700))
	for name, content := range files {
		testutil.RequireNoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	t.Setenv("CLOUDSDK_CONFIG", dir)
	for _, name := range []string{"CORE_PROJECT", "COMPUTE_ZONE", "COMPUTE_REGION", "ACTIVE_CONFIG_NAME"} {
		t.Setenv("CLOUDSDK_"+name, "")
	}
	t.Setenv("GOOGLE_CLOUD_PROJECT", "")
}

func TestLoadGcloudConfig(t *testing.T) {
	setGcloudFiles(t, nil)
	testutil.AssertDeepEqual(t, testutil.MustGet(LoadGcloudConfig()), GcloudConfig{})

	setGcloudFiles(t, map[string]string{
		"active_config":                 "work\n",
		"configurations/config_work":    "[core]\r\naccount = a@example.com\r\nproject = example.com:shop\r\n[compute]\r\nzone: z-1-a\r\n",
		"configurations/config_default": "[core]\nproject = home\n[compute]\nregion = r-1\n",
		"configurations/config_broken":  "[core\n",
	})
	testutil.AssertDeepEqual(t, testutil.MustGet(LoadGcloudConfig()), GcloudConfig{Project: "example.com:shop", Zone: "z-1-a"})
	t.Setenv("CLOUDSDK_ACTIVE_CONFIG_NAME", "default")
	t.Setenv("CLOUDSDK_COMPUTE_ZONE", "z-2-b")
	testutil.AssertDeepEqual(t, testutil.MustGet(LoadGcloudConfig()), GcloudConfig{Project: "home", Zone: "z-2-b", Region: "r-1"})
	t.Setenv("CLOUDSDK_ACTIVE_CONFIG_NAME", "broken")
	if config, err := LoadGcloudConfig(); err == nil || config.Zone != "z-2-b" {
		t.Errorf("expected an error and the environment's zone, got %+v, %v", config, err)
	}
}

func TestFindProject(t *testing.T) {
	userCredentials := auth.NewCredentials(&auth.CredentialsOptions{JSON: []byte(`{"type":"authorized_user"}`)})
	keyCredentials := auth.NewCredentials(&auth.CredentialsOptions{JSON: []byte(`{"project_id":"of-key"}`)})
	setGcloudFiles(t, nil)
	_, err := findProject(t.Context(), userCredentials)
	assertErrorContains(t, err, "gcloud config set project")

	setGcloudFiles(t, map[string]string{"configurations/config_default": "[core]\nproject = of-gcloud\n"})
	testutil.AssertDeepEqual(t, testutil.MustGet(findProject(t.Context(), userCredentials)), "of-gcloud")
	testutil.AssertDeepEqual(t, testutil.MustGet(findProject(t.Context(), keyCredentials)), "of-key")
	t.Setenv("CLOUDSDK_CORE_PROJECT", "of-environment")
	testutil.AssertDeepEqual(t, testutil.MustGet(findProject(t.Context(), keyCredentials)), "of-environment")
}
