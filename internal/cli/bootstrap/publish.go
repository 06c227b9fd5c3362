package bootstrap

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"berth/internal/cli/cmdutil"
	"berth/internal/fleet/gce"
	"berth/packaging"
)

func (s *session) getIndexObjectName() string {
	return packaging.FormatObjectName(s.release.indexSum, packaging.IndexName)
}

// publishRelease uploads the index last, so that a VM never finds an index without its packages.
func (s *session) publishRelease() error {
	location := "gs://" + s.bucketName + "/" + packaging.FormatObjectName(s.release.indexSum, "")
	if s.dryRun {
		s.cmd.PrintErrf("Would publish %d packages of Berth %s in %s\n", len(s.release.files), s.release.version, location)
		return nil
	}
	for _, file := range s.release.files {
		if err := s.uploadPackage(file.name); err != nil {
			return err
		}
	}
	index := strings.NewReader(s.release.index)
	if _, err := s.bucket.Upload(s.cmd.Context(), s.getIndexObjectName(), io.NewSectionReader(index, 0, index.Size())); err != nil {
		return err
	}
	s.cmd.PrintErrf("Berth %s is published in %s\n", s.release.version, location)
	return nil
}

func (s *session) uploadPackage(name string) error {
	file, err := os.Open(filepath.Join(s.release.dir, name))
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	objectName := packaging.FormatObjectName(s.release.indexSum, name)
	isUploaded, err := s.bucket.Upload(s.cmd.Context(), objectName, io.NewSectionReader(file, 0, info.Size()))
	if isUploaded {
		s.cmd.PrintErrln("uploaded", name)
	}
	return err
}

// ensureAccess checks that each service account in emails can read the release, and with --grant lets it. Only an account for
// which no grant can apply is an error.
func (s *session) ensureAccess(emails ...string) error {
	if s.instances.Selector.SkipsPermissionCheck && !s.grants {
		return nil
	}
	var errs []error
	for _, email := range emails {
		advice := fmt.Sprintf("add --grant, or run:\n  gcloud storage buckets add-iam-policy-binding gs://%s "+
			"--member serviceAccount:%s --role %s", s.bucketName, email, gce.ViewerRole)
		access := s.bucket.CheckAccess(s.cmd.Context(), email, s.getIndexObjectName())
		switch {
		case s.cmd.Context().Err() != nil:
			return s.cmd.Context().Err()
		case access == gce.AccessGranted:
			s.cmd.PrintErrln(email, "can read the packages")
		case s.grants && s.dryRun:
			s.cmd.PrintErrln("Would grant", gce.ViewerRole, "on the bucket to", email)
		case s.grants:
			if err := s.bucket.GrantAccess(s.cmd.Context(), email); err != nil {
				return err
			}
			s.cmd.PrintErrf("granted %s on the bucket to %s; the installer retries for 10 minutes while that takes effect\n", gce.ViewerRole, email)
		case access == gce.AccessUnknown:
			cmdutil.PrintWarnings(s.cmd, "cannot determine whether "+email+" can read the packages; to be sure, "+advice)
		default:
			errs = append(errs, fmt.Errorf("%s cannot read the packages; %s\n"+
				"If it has access through an ancestor of the project or another product's role, add --no-permission-check", email, advice))
		}
	}
	return errors.Join(errs...)
}
