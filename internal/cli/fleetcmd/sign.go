package fleetcmd

import (
	"fmt"
	"os/exec"
	"strings"

	"github.com/spf13/cobra"
)

// signValue returns text clearsigned with signingKey. It runs gpg, which handles passphrases, agents and hardware keys.
func signValue(cmd *cobra.Command, signingKey, text string) (string, error) {
	gpg := exec.CommandContext(cmd.Context(), "gpg", "--local-user="+signingKey, "--output=-", "--clearsign")
	gpg.Stdin = strings.NewReader(text)
	gpg.Stderr = cmd.ErrOrStderr()
	signed, err := gpg.Output()
	if err != nil {
		return "", fmt.Errorf("sign with gpg and the key %q: %w", signingKey, err)
	}
	return string(signed), nil
}
