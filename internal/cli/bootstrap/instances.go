package bootstrap

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"berth/internal/cli/cmdutil"
	"berth/internal/cli/output"
	"berth/internal/fleet/gce"
	"berth/packaging"
)

// setUpInstances runs every check before it changes a VM.
func (s *session) setUpInstances() error {
	setup, err := s.client.PlanSetup(s.cmd.Context(), s.instances.Selector, s.getPackageURL())
	if err != nil {
		return err
	}
	emails, err := s.checkMachines(setup)
	if err != nil {
		return err
	}
	cmdutil.PrintWarnings(s.cmd, setup.Warnings...)
	if err := s.publishRelease(); err != nil {
		return err
	}
	if err := s.ensureAccess(emails...); err != nil {
		return fmt.Errorf("no VM was changed: %w", err)
	}
	if !s.dryRun {
		if err := setup.Apply(s.cmd.Context()); err != nil {
			return fmt.Errorf("%w\nRun the command again to resume", err)
		}
	}
	_, err = io.WriteString(s.cmd.OutOrStdout(), s.formatResult(setup))
	return err
}

// checkMachines checks that each VM and template can download and install a package, and returns their service accounts.
func (s *session) checkMachines(setup *gce.Setup) (emails []string, err error) {
	const requirement = "a service account and the access scope storage-ro or cloud-platform"
	for _, name := range slices.Sorted(maps.Keys(setup.Templates)) {
		machine := setup.Templates[name]
		if !machine.HasStorageScope {
			return nil, fmt.Errorf("the VMs of template %s cannot read Cloud Storage; use a template with %s", name, requirement)
		}
		if err := s.release.checkSupports(machine); err != nil {
			return nil, fmt.Errorf("template %s: %w", name, err)
		}
		emails = append(emails, machine.ServiceAccount)
	}
	for _, instance := range setup.Instances {
		if !instance.Machine.HasStorageScope {
			account := instance.Machine.ServiceAccount
			if account == "" {
				account = "EMAIL"
			}
			return nil, fmt.Errorf("instance %s cannot read Cloud Storage, which needs %s. This replaces its scopes with the defaults:\n"+
				"  gcloud compute instances stop %[3]s\n"+
				"  gcloud compute instances set-service-account %[3]s --service-account %[4]s --scopes default\n"+
				"  gcloud compute instances start %[3]s", instance.Name, requirement, s.formatInstanceArgs(instance), account)
		}
		if err := s.release.checkSupports(instance.Machine); err != nil {
			return nil, fmt.Errorf("instance %s: %w", instance.Name, err)
		}
		emails = append(emails, instance.Machine.ServiceAccount)
	}
	slices.Sort(emails)
	return slices.Compact(emails), nil
}

func (s *session) formatInstanceArgs(instance gce.SetupInstance) string {
	return instance.Name + " --zone " + instance.Zone + " --project " + quoteArgument(s.client.Project())
}

// describeInstallation returns the state of the new package on instance.
func describeInstallation(instance gce.SetupInstance) (description string, needsReboot bool) {
	switch state := instance.Install.State; {
	case instance.StoppedState != "":
		return "installs at its next boot; it is " + instance.StoppedState, false
	case state == packaging.StateInstalled:
		return "installed", false
	case state == packaging.StateInstalling:
		return "installing", false
	case state == packaging.StateRetrying:
		return "retrying: " + instance.Install.Message, false
	case state == packaging.StateFailed:
		return "needs a reboot; the last attempt failed: " + instance.Install.Message, true
	}
	return "needs a reboot", true
}

func (s *session) formatResult(setup *gce.Setup) string {
	table := output.NewTable(output.DetectStyle(s.cmd.OutOrStdout()), "INSTANCE", "ZONE", "METADATA", "BERTH")
	var rebootInstances []gce.SetupInstance
	for _, instance := range setup.Instances {
		action := "unchanged"
		switch {
		case instance.NeedsWrite && s.dryRun:
			action = "would be set"
		case instance.NeedsWrite:
			action = "set"
		}
		description, needsReboot := describeInstallation(instance)
		if needsReboot {
			rebootInstances = append(rebootInstances, instance)
		}
		table.AddRow(output.NewCell(instance.Name), output.NewCell(instance.Zone), output.NewCell(action), output.NewCell(description))
	}
	var text strings.Builder
	if len(setup.Instances) > 0 {
		text.WriteString(table.Render() + "\n")
	}
	if s.dryRun {
		return text.String() + "Nothing was changed.\n"
	}
	if group := s.instances.Selector.Group; group != "" {
		fmt.Fprintf(&text, "The VMs that group %s creates from now on install Berth at their first boot.\n", group)
	}
	if len(rebootInstances) == 0 {
		return text.String() + "No reboot is needed.\n"
	}
	fmt.Fprintf(&text, "A reboot is needed: Berth %s is not installed on %d of the VMs until their next boot.\n",
		s.release.version, len(rebootInstances))
	return text.String() + s.formatRebootAdvice(rebootInstances[0])
}

func (s *session) formatRebootAdvice(instance gce.SetupInstance) string {
	if instance.Machine.Platform == packaging.Windows {
		return fmt.Sprintf("To reboot %s:\n  gcloud compute instances stop %s\n  gcloud compute instances start %[2]s\n",
			instance.Name, s.formatInstanceArgs(instance))
	}
	return fmt.Sprintf("To reboot %s:\n  gcloud compute ssh %s --command 'sudo reboot'\n"+
		"Or install without a reboot, which also runs its own startup script again:\n"+
		"  gcloud compute ssh %[2]s --command 'sudo google_metadata_script_runner startup'\n", instance.Name, s.formatInstanceArgs(instance))
}
