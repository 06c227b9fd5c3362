//go:build install && linux

package main

import (
	"io"
	"log"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
)

// runStartupScript runs the instance's startup-script or, if it has none, the project's. Like Google's script runner, it
// waits until the script's output is closed, and only logs a failure.
func runStartupScript() {
	for _, level := range []string{"instance", "project"} {
		script := readMetadata(level + "/attributes/startup-script")
		if script == "" {
			continue
		}
		dir, err := os.MkdirTemp("", "metadata-scripts")
		exitOnError(err)
		path := filepath.Join(dir, "startup-script")
		exitOnError(os.WriteFile(path, []byte(script), 0o755))
		output, err := exec.Command("/bin/bash", "-c", path).CombinedOutput()
		log.Printf("%sstartup-script exited with error %v", output, err)
		exitOnError(os.RemoveAll(dir))
		return
	}
}

// readMetadata returns the value at path, or "" on any failure.
func readMetadata(path string) string {
	request, err := http.NewRequest(http.MethodGet, "http://"+metadataAddress+"/computeMetadata/v1/"+path, nil)
	exitOnError(err)
	request.Header.Set("Metadata-Flavor", "Google")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	value, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		return ""
	}
	return string(value)
}
