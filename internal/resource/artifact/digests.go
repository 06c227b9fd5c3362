package artifact

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"berth/internal/platform/errdefs"
	"berth/internal/pod"
)

// fileDigests maps the cleaned path of every file in an artifact to its SHA-256 checksum.
type fileDigests map[string][sha256.Size]byte

func (s *Store) readDigests(ctx context.Context, artifact pod.Artifact) (fileDigests, error) {
	if artifact.DigestURL == "" {
		return nil, nil
	}
	sums, err := s.fetchDigests(ctx, artifact)
	if err != nil {
		err = fmt.Errorf("digest file: %w", err)
	}
	if errdefs.IsPermanent(err) {
		return nil, newVerificationError(err)
	}
	return sums, err
}

func (s *Store) fetchDigests(ctx context.Context, artifact pod.Artifact) (fileDigests, error) {
	readURL := func(text string, integrity integrityMode, limit int64) ([]byte, error) {
		l, err := parseLocation(text)
		if err != nil {
			return nil, err
		}
		return s.readVerificationFile(ctx, l, integrity, limit)
	}
	signed := artifact.DigestSignatureURL != "" && s.opts.TrustPolicy.HasKeyring()
	text, err := readURL(artifact.DigestURL, integrityMode(signed), maxDigestFileBytes)
	if err != nil {
		return nil, err
	}
	if signed {
		signature, err := readURL(artifact.DigestSignatureURL, integrityByContent, maxSmallFileBytes)
		if err != nil {
			return nil, err
		}
		if err := s.opts.TrustPolicy.VerifyDigests(text, signature); err != nil {
			return nil, err
		}
	}
	sums, err := parseDigests(string(text))
	return sums, errdefs.Permanent(err)
}

// parseDigests parses the output of sha256sum. Errors do not quote a malformed line, which could be confidential.
func parseDigests(text string) (fileDigests, error) {
	const hexLength = 2 * sha256.Size
	unescape := strings.NewReplacer(`\\`, `\`, `\n`, "\n", `\r`, "\r")
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), text)
	if err != nil {
		return nil, err
	}
	sums := fileDigests{}
	lineNumber := 0
	for line := range strings.Lines(text) {
		lineNumber++
		line, escaped := strings.CutPrefix(strings.TrimRight(line, "\r\n"), `\`)
		if line == "" {
			continue
		}
		sum, err := hex.DecodeString(line[:min(len(line), hexLength)])
		if err != nil || len(line) <= hexLength+2 {
			return nil, fmt.Errorf("line %d is not in sha256sum format", lineNumber)
		}
		name := line[hexLength+2:]
		if escaped {
			name = unescape.Replace(name)
		}
		name = path.Clean(name)
		if _, isDuplicate := sums[name]; isDuplicate {
			return nil, fmt.Errorf("line %d: duplicate entry %q", lineNumber, name)
		}
		sums[name] = [sha256.Size]byte(sum)
	}
	return sums, nil
}

// verifyTree checks that the files in dir match d exactly, and deletes each visited entry from d. As in p2, it skips
// absolute symbolic links and links to directories.
func (d fileDigests) verifyTree(ctx context.Context, dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	buffer := make([]byte, 128<<10)
	err = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		if entry.Type()&fs.ModeSymlink != 0 {
			target, _ := root.Readlink(name)
			if info, err := root.Stat(name); path.IsAbs(target) || err == nil && info.IsDir() {
				return nil
			} else if err != nil {
				return newVerificationError(fmt.Errorf("symbolic link %q does not resolve to a file in the artifact", name))
			}
		}
		expected, listed := d[name]
		if !listed {
			return newVerificationError(fmt.Errorf("%q is not in the digest file", name))
		}
		delete(d, name)
		f, err := root.Open(name)
		if err != nil {
			return err
		}
		defer f.Close()
		hash := sha256.New()
		if _, err := io.CopyBuffer(hash, &progressReader{ctx: ctx, source: f}, buffer); err != nil {
			return err
		}
		if [sha256.Size]byte(hash.Sum(nil)) != expected {
			return newVerificationError(fmt.Errorf("%q does not match the digest file", name))
		}
		return nil
	})
	if err == nil && len(d) > 0 {
		firstMissing := slices.Min(slices.Collect(maps.Keys(d)))
		return newVerificationError(fmt.Errorf("%q is in the digest file but not in the artifact", firstMissing))
	}
	return err
}
