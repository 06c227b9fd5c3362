package artifact

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"

	"berth/internal/platform/errdefs"
	"berth/internal/resource/trust"
	"berth/internal/resource/unpack"
)

// maxDrainBytes limits how much of a malformed archive is read to distinguish a checksum mismatch from a bad build.
const maxDrainBytes = 1 << 30

// downloadAndExtract extracts and verifies the archive in one pass and returns its checksum, which must equal expected
// unless that is empty. After an error, the content of dir must not be used.
func (s *Store) downloadAndExtract(ctx context.Context, req InstallRequest, expected, dir string) (string, error) {
	auth := s.opts.TrustPolicy.ArtifactAuth()
	if !req.needsTrustChecks() {
		// This digest was verified when it was deployed. A key that has expired since must not prevent the pod from starting.
		auth = trust.AuthNone
		req.Artifact.DigestURL = ""
	}
	integrity := integrityMode(expected != "" || auth != trust.AuthNone)
	src, err := s.locateSource(ctx, req, integrity)
	if err != nil {
		return "", err
	}
	body, size, err := s.openLocation(ctx, src.archive, integrity)
	if err != nil {
		return "", err
	}
	defer body.Close()
	digests, err := s.readDigests(ctx, req.Artifact)
	if err != nil {
		return "", err
	}
	archiveVerifier, err := s.newVerifier(ctx, auth, src)
	if err != nil {
		return "", err
	}
	defer func() { _ = archiveVerifier.finishSignatureCheck() }() // This only ends the check after an earlier error.

	hash := sha256.New()
	stream := &progressReader{
		ctx: ctx, source: io.TeeReader(body, io.MultiWriter(hash, archiveVerifier)), totalBytes: size, onProgress: req.OnProgress,
	}
	unpackOptions := unpack.ArchiveOptions{ReclaimDiskSpace: s.opts.ReclaimDiskSpace, Owner: selectOwner(req)}
	unpackErr := unpack.ExtractArchive(ctx, stream, dir, unpackOptions)
	if errdefs.IsPermanent(unpackErr) {
		if n, err := io.Copy(io.Discard, io.LimitReader(stream, maxDrainBytes)); err != nil {
			return "", err
		} else if n == maxDrainBytes {
			return "", unpackErr
		}
	} else if unpackErr != nil {
		return "", unpackErr
	}

	sum := hex.EncodeToString(hash.Sum(nil))
	if expected != "" && sum != expected {
		return "", newVerificationError(fmt.Errorf("sha256 mismatch: expected %s, got %s", expected, sum))
	}
	if err := cmp.Or(archiveVerifier.verifyArchive(sum), unpackErr); err != nil {
		return "", err
	}
	if req.Artifact.DigestURL != "" {
		return sum, digests.verifyTree(ctx, dir)
	}
	return sum, nil
}

// progressReader reports the bytes read from source to onProgress, if set. Read fails once ctx is done.
type progressReader struct {
	ctx                   context.Context
	source                io.Reader
	doneBytes, totalBytes int64
	onProgress            func(done, total int64)
}

func (r *progressReader) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := r.source.Read(p)
	r.doneBytes += int64(n)
	if n > 0 && r.onProgress != nil {
		r.onProgress(r.doneBytes, r.totalBytes)
	}
	return n, err
}
