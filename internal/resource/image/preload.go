package image

import (
	"context"

	"golang.org/x/sync/errgroup"
)

// maxConcurrentPreloads bounds the memory of Preload, because each pull reserves a buffer.
const maxConcurrentPreloads = 4

// Preload pulls references and makes them durable, and returns the digest of each. Unlike Pull, it fails if a tag cannot
// be resolved. dockerConfigs is as in PullRequest.
func (s *Store) Preload(ctx context.Context, references []string, dockerConfigs [][]byte) ([]string, error) {
	images := make([]*Image, len(references))
	defer func() { // Hold every image until the end, so that a later pull cannot prune an earlier one.
		for _, image := range images {
			if image != nil {
				image.Release()
			}
		}
	}()
	digests := make([]string, len(references))
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(maxConcurrentPreloads)
	for i, reference := range references {
		group.Go(func() (err error) {
			if images[i], err = s.Pull(groupCtx, PullRequest{Ref: reference, DockerConfigs: dockerConfigs}); err != nil {
				return err
			}
			digests[i] = images[i].Digest
			return images[i].ResolveError
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return digests, s.Sync(ctx)
}
