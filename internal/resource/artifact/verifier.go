package artifact

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"go.yaml.in/yaml/v4"

	"berth/internal/platform/errdefs"
	"berth/internal/resource/trust"
)

// verifier enforces [trust] artifact_auth on the archive that is written to it. One successful method is sufficient: a
// signed build manifest or a build signature.
type verifier struct {
	required bool
	// signedChecksum is the checksum in a build manifest with a valid signature.
	signedChecksum string
	// archiveWriter streams the archive to the build signature check, which sends its result on signatureResult.
	archiveWriter   *io.PipeWriter
	signatureResult chan error
	// errs holds the error of each method that failed.
	errs []error
}

// newVerifier downloads the signatures that auth accepts. It fails immediately if no method can succeed.
func (s *Store) newVerifier(ctx context.Context, auth trust.ArtifactAuth, src source) (*verifier, error) {
	v := &verifier{required: auth != trust.AuthNone}
	if auth == trust.AuthManifest || auth == trust.AuthEither {
		var err error
		v.signedChecksum, err = s.fetchSignedChecksum(ctx, src)
		if err != nil {
			v.errs = append(v.errs, fmt.Errorf("build manifest: %w", err))
		}
	}
	if auth == trust.AuthBuild || auth == trust.AuthEither {
		if signature, err := s.readVerificationFile(ctx, src.signature, integrityByContent, maxSmallFileBytes); err != nil {
			v.errs = append(v.errs, fmt.Errorf("build signature: %w", err))
		} else {
			v.startSignatureCheck(s.opts.TrustPolicy, signature)
		}
	}
	if v.required && v.signedChecksum == "" && v.archiveWriter == nil {
		return nil, v.combineErrors()
	}
	return v, nil
}

// readVerificationFile reads a signature, build manifest or digest file. A missing file is a permanent error.
func (s *Store) readVerificationFile(ctx context.Context, l *location, integrity integrityMode, limit int64) ([]byte, error) {
	if l == nil {
		return nil, errdefs.Permanent(errors.New("registry response has no location for it"))
	}
	data, err := s.readSmallFile(ctx, l, integrity, limit)
	if errors.Is(err, errNotFound) || errors.Is(err, fs.ErrNotExist) {
		return nil, errdefs.Permanent(err)
	}
	return data, err
}

func (s *Store) fetchSignedChecksum(ctx context.Context, src source) (string, error) {
	text, err := s.readVerificationFile(ctx, src.manifest, integrityByContent, maxSmallFileBytes)
	if err != nil {
		return "", err
	}
	signature, err := s.readVerificationFile(ctx, src.manifestSignature, integrityByContent, maxSmallFileBytes)
	if err != nil {
		return "", err
	}
	if err := s.opts.TrustPolicy.VerifyArtifact(bytes.NewReader(text), signature); err != nil {
		return "", err
	}
	var manifest struct {
		Sum string `yaml:"artifact_sha"`
	}
	if err := yaml.Unmarshal(text, &manifest); err != nil {
		return "", errdefs.Permanent(err)
	}
	if manifest.Sum == "" {
		return "", errdefs.Permanent(errors.New("artifact_sha is missing"))
	}
	return strings.ToLower(manifest.Sum), nil
}

// startSignatureCheck verifies signature in a goroutine, which finishSignatureCheck ends.
func (v *verifier) startSignatureCheck(policy *trust.Policy, signature []byte) {
	r, w := io.Pipe()
	v.archiveWriter = w
	v.signatureResult = make(chan error, 1)
	go func() {
		defer close(v.signatureResult)
		defer r.Close()
		v.signatureResult <- policy.VerifyArtifact(r, signature)
	}()
}

func (v *verifier) Write(data []byte) (int, error) {
	if v.archiveWriter != nil {
		_, _ = v.archiveWriter.Write(data) // fails only if the check has already failed, which verifyArchive reports
	}
	return len(data), nil
}

// finishSignatureCheck closes the stream and returns the result of the build signature check. Later calls return nil.
func (v *verifier) finishSignatureCheck() error {
	if v.archiveWriter == nil {
		return nil
	}
	v.archiveWriter.Close()
	return <-v.signatureResult
}

// verifyArchive returns the result for the complete archive, whose SHA-256 checksum is sum.
func (v *verifier) verifyArchive(sum string) error {
	if !v.required || v.signedChecksum == sum {
		return nil
	}
	if v.signedChecksum != "" {
		err := fmt.Errorf("build manifest: sha256 mismatch: expected %.64s, got %s", v.signedChecksum, sum)
		v.errs = append(v.errs, errdefs.Permanent(err))
	}
	if v.archiveWriter != nil {
		err := v.finishSignatureCheck()
		if err == nil {
			return nil
		}
		v.errs = append(v.errs, fmt.Errorf("build signature: %w", err))
	}
	return v.combineErrors()
}

// combineErrors returns v.errs as one error. It is permanent only if all of them are, because a signature that could not
// be downloaded may still be valid. The errors are not wrapped, since one permanent cause would mark the whole result.
func (v *verifier) combineErrors() error {
	var messages []string
	allPermanent := true
	for _, err := range v.errs {
		messages = append(messages, err.Error())
		allPermanent = allPermanent && errdefs.IsPermanent(err)
	}
	err := errors.New(strings.Join(messages, "; "))
	if allPermanent {
		return newVerificationError(err)
	}
	return err
}
