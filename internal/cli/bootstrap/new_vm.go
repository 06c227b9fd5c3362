package bootstrap

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"berth/internal/cli/cmdutil"
	"berth/internal/fleet/gce"
	"berth/internal/metadata"
	"berth/internal/pod"
	"berth/packaging"
)

// newVMOptions contains the flags that apply without a selector.
type newVMOptions struct {
	serviceAccount, scriptPath string
	isWindows, usesConsole     bool
}

func (o *newVMOptions) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&o.serviceAccount, "service-account", "", "for a new VM: its account's `EMAIL` (default: the project's default account)")
	flags.StringVar(&o.scriptPath, "startup-script", "", "for a new VM: your own startup script's `FILE`, which runs after the installer")
	flags.BoolVar(&o.isWindows, "windows", false, "for a new VM: it runs Windows")
	flags.BoolVar(&o.usesConsole, "console", false, "for a new VM: print what to paste into the Google Cloud console, in place of flags")
}

func (o *newVMOptions) getPlatform() packaging.Platform {
	if o.isWindows {
		return packaging.Windows
	}
	return packaging.Linux
}

func (o *newVMOptions) composeScript() (string, error) {
	var userScript []byte
	if o.scriptPath != "" {
		var err error
		if userScript, err = os.ReadFile(o.scriptPath); err != nil {
			return "", err
		}
	}
	script, err := o.getPlatform().ComposeScript(string(userScript))
	if err == nil && (!utf8.ValidString(script) || len(script) > metadata.MaxValueBytes) {
		err = fmt.Errorf("%s must be UTF-8 and, with the installer, at most %d bytes", o.scriptPath, metadata.MaxValueBytes)
	}
	return script, err
}

// prepareNewVM prints only gcloud's flags to standard output, so that a shell can substitute them.
func (s *session) prepareNewVM() error {
	if err := s.release.checkSupports(gce.Machine{Platform: s.newVM.getPlatform()}); err != nil {
		return err
	}
	script, err := s.newVM.composeScript()
	if err != nil {
		return err
	}
	if err := s.publishRelease(); err != nil {
		return err
	}
	if err := s.ensureNewVMAccess(); err != nil {
		return err
	}
	if s.newVM.usesConsole {
		_, err := io.WriteString(s.cmd.OutOrStdout(), s.formatConsoleSteps("the rest of this output, after the blank line")+"\n"+script)
		return err
	}
	scriptPath := filepath.Join(s.release.dir, s.newVM.getPlatform().GetScriptKey()+".txt")
	if !s.dryRun {
		// The user's script may contain secrets.
		if err := os.WriteFile(scriptPath, []byte(script), 0o600); err != nil {
			return err
		}
	}
	s.cmd.PrintErrf("\n%s\nWith gcloud, add these flags to `compute instances create` or `compute instance-templates create`:\n",
		s.formatConsoleSteps("the content of "+scriptPath))
	_, err = fmt.Fprintln(s.cmd.OutOrStdout(), s.formatGcloudFlags(scriptPath))
	return err
}

func (s *session) ensureNewVMAccess() error {
	if s.newVM.serviceAccount != "" {
		return s.ensureAccess(s.newVM.serviceAccount)
	}
	email, err := s.client.GetDefaultServiceAccount(s.cmd.Context())
	if err != nil {
		if s.grants || s.cmd.Context().Err() != nil {
			return fmt.Errorf("%w; set --service-account", err)
		}
		cmdutil.PrintWarnings(s.cmd, err.Error()+"; set --service-account to check the VM's access")
		return nil
	}
	return s.ensureAccess(email)
}

func (s *session) formatGcloudFlags(scriptPath string) string {
	scriptEntry := s.newVM.getPlatform().GetScriptKey() + "=" + scriptPath
	if strings.Contains(scriptEntry, ",") {
		scriptEntry = "^|^" + scriptEntry // gcloud's syntax for another list separator
	}
	args := []string{
		"--metadata=" + pod.KeyPackage + "=" + s.getPackageURL() + "," + metadata.KeyGuestAttributes + "=TRUE",
		"--metadata-from-file=" + scriptEntry,
	}
	if s.newVM.serviceAccount != "" {
		args = append(args, "--service-account="+s.newVM.serviceAccount)
	}
	for i, arg := range args {
		args[i] = quoteArgument(arg)
	}
	return strings.Join(args, " ")
}

func (s *session) formatConsoleSteps(scriptSource string) string {
	platform := s.newVM.getPlatform()
	steps := fmt.Sprintf("In the Google Cloud console, add this metadata under Advanced when you create the VM:\n  %-28s%s\n  %-28sTRUE\n",
		pod.KeyPackage, s.getPackageURL(), metadata.KeyGuestAttributes)
	if platform == packaging.Windows {
		steps += fmt.Sprintf("  %-28s%s\n", platform.GetScriptKey(), scriptSource)
	} else {
		steps += "Into the field Startup script, paste " + scriptSource + ".\n"
	}
	if s.newVM.serviceAccount != "" {
		steps += "Under Security, select the service account " + s.newVM.serviceAccount + ".\n"
	}
	return steps
}

// plainArgumentPattern matches a word that a POSIX shell leaves unchanged.
var plainArgumentPattern = regexp.MustCompile(`^[\w@%+=:,./-][\w@%+=:,./#-]*$`)

func quoteArgument(arg string) string {
	if plainArgumentPattern.MatchString(arg) {
		return arg
	}
	return "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
}
