package fleetcmd

import (
	"fmt"
	"path"
	"strings"

	"github.com/spf13/cobra"

	"berth/internal/cli/bundle"
	"berth/internal/cli/cmdutil"
	"berth/internal/fleet"
	"berth/internal/fleet/gce"
)

// storeSecrets makes Secret Manager hold secrets, lets the nodes of backend read them, and returns the name of each one's version
// by ID. backend may be nil. With --dry-run it writes nothing, and omits the secrets that need a new version.
func (d *Deployer) storeSecrets(cmd *cobra.Command, backend fleet.Backend, secrets []bundle.Secret) (_ map[string]string, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("%w\nTo put the passwords in the key instead, where every process on a node can read them, pass --inline-env", err)
		}
	}()
	ctx := cmd.Context()
	var readers []string
	if gceBackend, ok := backend.(gce.Backend); ok {
		if readers, err = gceBackend.ListSecretReaders(); err != nil {
			return nil, err
		}
	}
	client, err := gce.Connect(ctx, d.rollout.Project)
	if err != nil {
		return nil, fmt.Errorf("connect to Secret Manager: %w", err)
	}
	store, err := client.NewSecretStore(ctx)
	if err != nil {
		return nil, err
	}
	versionNames := map[string]string{}
	for _, secret := range secrets {
		name, err := store.FindVersion(ctx, secret.ID, secret.Payload)
		switch {
		case err != nil:
			return nil, err
		case name == "" && d.rollout.dryRun:
			cmd.PrintErrln("would add a version to secret", secret.ID)
			continue
		case name == "":
			if name, err = store.AddVersion(ctx, secret.ID, secret.Payload); err != nil {
				return nil, err
			}
			cmd.PrintErrf("added version %s to secret %s\n", path.Base(name), secret.ID)
		}
		versionNames[secret.ID] = name
	}
	if !d.rollout.dryRun {
		grantAccess(cmd, store, secrets, readers)
	}
	return versionNames, nil
}

// grantAccess only warns of a failure, because the accounts may have the role on the whole project.
func grantAccess(cmd *cobra.Command, store *gce.SecretStore, secrets []bundle.Secret, readers []string) {
	var ids []string
	for _, secret := range secrets {
		ids = append(ids, secret.ID)
	}
	advice := fmt.Sprintf("the nodes' service account needs %s on the project, or on these secrets: %s",
		gce.AccessorRole, strings.Join(ids, ", "))
	if len(readers) == 0 {
		cmd.PrintErrln(advice)
		return
	}
	for _, id := range ids {
		granted, err := store.GrantAccess(cmd.Context(), id, readers)
		if err != nil {
			cmdutil.PrintWarnings(cmd, err.Error()+"\n"+advice)
			return
		}
		if len(granted) > 0 {
			cmd.PrintErrf("allowed %s to read secret %s\n", strings.Join(granted, ", "), id)
		}
	}
}
