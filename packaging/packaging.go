// Package packaging contains the startup scripts that install Berth on a VM, and defines the names and formats that they
// share with the tools that publish packages. It imports no other package of Berth.
package packaging

import (
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

var (
	//go:embed linux/startup-script.sh
	linuxInstaller string
	//go:embed windows/startup-script.ps1
	windowsInstaller string

	// usingStatement matches a PowerShell statement that is valid only at the start of a file.
	usingStatement = regexp.MustCompile(`(?im)^using\s+(namespace|module|assembly)\s`)
	// leadingAttribute matches a PowerShell script that begins with an attribute, such as CmdletBinding, after any comments.
	leadingAttribute = regexp.MustCompile(`(?s)\A\x{feff}?(\s|<#.*?#>|#[^\n]*\n)*\[\s*[\w.]+\(`)
)

const (
	// installerHeader is in the first lines of every version of the installers, except the first Linux one.
	installerHeader = "# Berth's installer. "
	// installerFooter begins the last line of every version of the installers.
	installerFooter = "# Commands that you add below run at every boot"
	// firstInstallerSum is the SHA-256 of the first Linux installer, whose shell options also applied to the user's commands.
	firstInstallerSum     = "501b1fafadd18ff9edd44f1a55c814ccb425d631b8e4e6b2c6846c9aeb6f4583"
	firstInstallerOptions = "set -euo pipefail\n"
)

// Platform is the operating system of a VM.
type Platform string

// The platforms that have an installer.
const (
	Linux   Platform = "linux"
	Windows Platform = "windows"
)

// GetScriptKey returns the metadata key from which Compute Engine runs the installer at each boot.
func (p Platform) GetScriptKey() string {
	if p == Windows {
		return "windows-startup-script-ps1"
	}
	return "startup-script"
}

// ComposeScript returns the new value of the script key: the installer, followed by the user's script in existingValue. It
// replaces an installer in existingValue, so it is idempotent.
func (p Platform) ComposeScript(existingValue string) (string, error) {
	userScript, err := extractUserScript(existingValue)
	if err != nil {
		return "", fmt.Errorf("%s: %w", p.GetScriptKey(), err)
	}
	if p != Windows {
		return linuxInstaller + userScript, nil
	}
	if usingStatement.MatchString(userScript) || leadingAttribute.MatchString(userScript) {
		return "", fmt.Errorf("%s has a using statement or a script attribute, which must begin a file and cannot follow Berth's installer; "+
			"move the script to windows-startup-script-url", p.GetScriptKey())
	}
	return windowsInstaller + userScript, nil
}

// extractUserScript returns the text that follows the installer in value, or all of value if it has no installer.
func extractUserScript(value string) (string, error) {
	installer, rest, found := strings.Cut(value, installerFooter)
	if !found {
		return value, nil
	}
	footerEnd, userScript, _ := strings.Cut(rest, "\n")
	installer = strings.TrimLeft(strings.ReplaceAll(installer+installerFooter+footerEnd+"\n", "\r\n", "\n"), " \t\n")
	switch {
	case strings.HasPrefix(strings.TrimPrefix(installer, "#!/bin/bash\n"), installerHeader):
		return userScript, nil
	case fmt.Sprintf("%x", sha256.Sum256([]byte(installer))) != firstInstallerSum:
		return "", errors.New("it has an edited copy of Berth's installer; remove the installer from the value, and keep your own commands")
	case strings.TrimSpace(userScript) == "":
		return "", nil
	}
	return firstInstallerOptions + userScript, nil
}
