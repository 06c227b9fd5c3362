package layout

import (
	"path/filepath"
	"testing"

	"berth/test/testutil"
)

// An upgraded agent finds the state of the previous release at these paths.
func TestGolden_Paths(t *testing.T) {
	paths := Layout{StateDir: "state", RunDir: "run", ID: "0a1b2c3d"}
	for expected, actual := range map[string]string{
		"state/pods":               paths.RecordsDir(),
		"state/images":             paths.ImagesDir(),
		"state/artifacts":          paths.ArtifactsDir(),
		"state/homes":              paths.HomesDir(),
		"state/scratch":            paths.ScratchDir(),
		"state/logs":               LogsDir("state"),
		"state/events":             EventsDir("state"),
		"state/consul.json":        paths.ConsulStateFile(),
		"state/cloud-logging.json": paths.CloudLoggingProgressFile(),
		"run/bundles":              paths.BundlesDir(),
		"run/secrets":              paths.SecretsDir(),
		"run/keeper":               paths.SupervisorDir(),
		"run/keeper/lock":          paths.SupervisorLockFile(),
		"run/runtime":              paths.RuntimeDir(),
		"/berth-0a1b2c3d":          paths.CgroupPath(),
	} {
		testutil.AssertDeepEqual(t, filepath.ToSlash(actual), expected)
	}
}
