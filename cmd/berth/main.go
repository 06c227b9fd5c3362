// Command berth inspects and controls the pods on a VM, validates manifests, and deploys them from a workstation.
package main

import (
	"os"

	"berth/internal/cli"
)

func main() {
	os.Exit(cli.Main())
}
