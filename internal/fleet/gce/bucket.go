package gce

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"regexp"
	"strings"
	"time"

	"google.golang.org/api/googleapi"
	"google.golang.org/api/storage/v1"
)

// uploadTimeout limits one attempt. It allows for a package of 50 MB at 250 kbit/s.
const uploadTimeout = 30 * time.Minute

var bucketNamePattern = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{1,220}[a-z0-9]$`)

// ParseBucketName returns the name in text, which may have the form gs://NAME/.
func ParseBucketName(text string) (string, error) {
	name := strings.TrimSuffix(strings.TrimPrefix(text, "gs://"), "/")
	if !bucketNamePattern.MatchString(name) {
		return "", fmt.Errorf("%q is not a bucket name: use at least 3 lower-case letters, digits, '.', '-' and '_', and no path", text)
	}
	return name, nil
}

// Bucket is a Cloud Storage bucket.
type Bucket struct {
	*Client
	name string
	// projectNumber is that of the bucket's own project, or 0 if the caller may not read it.
	projectNumber uint64
}

// OpenBucket returns an error if the bucket does not exist.
func (c *Client) OpenBucket(ctx context.Context, name string) (*Bucket, error) {
	bucket := &Bucket{Client: c, name: name}
	resource, err := sendRequest(ctx, quotaCost{}, c.storage.Buckets.Get(name).Fields("projectNumber"))
	switch {
	case hasStatusCode(err, http.StatusNotFound):
		return nil, fmt.Errorf("bucket %s does not exist; create it:\n"+
			"  gcloud storage buckets create gs://%[1]s --project %s --uniform-bucket-level-access", name, c.project)
	case hasStatusCode(err, http.StatusForbidden): // an upload does not need storage.buckets.get
	case err != nil:
		return nil, fmt.Errorf("read bucket %s: %w", name, err)
	default:
		bucket.projectNumber = resource.ProjectNumber
	}
	return bucket, nil
}

// Upload stores content as the object name, unless the bucket already has it. The server verifies the content's checksum.
func (b *Bucket) Upload(ctx context.Context, name string, content *io.SectionReader) (isUploaded bool, err error) {
	hash := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	if _, err := io.Copy(hash, io.NewSectionReader(content, 0, content.Size())); err != nil {
		return false, fmt.Errorf("read the content of %s: %w", name, err)
	}
	object := &storage.Object{Name: name, Crc32c: base64.StdEncoding.EncodeToString(binary.BigEndian.AppendUint32(nil, hash.Sum32()))}

	var generation int64 // 0 requires that the object does not exist
	existing, err := sendRequest(ctx, quotaCost{}, b.storage.Objects.Get(b.name, name))
	switch {
	case err == nil && existing.Crc32c == object.Crc32c && existing.Size == uint64(content.Size()):
		return false, nil
	case err == nil:
		generation = existing.Generation
	case !hasStatusCode(err, http.StatusNotFound) && !hasStatusCode(err, http.StatusForbidden):
		return false, fmt.Errorf("read gs://%s/%s: %w", b.name, name, err)
	}
	err = newRetryPolicy(isRetryable).Retry(ctx, func() error {
		attemptCtx, cancel := context.WithTimeout(ctx, uploadTimeout)
		defer cancel()
		_, err := b.storage.Objects.Insert(b.name, object).IfGenerationMatch(generation).Context(attemptCtx).
			Media(io.NewSectionReader(content, 0, content.Size()), googleapi.ChunkSize(0), googleapi.ContentType("application/octet-stream")).Do()
		return err
	})
	switch {
	case hasStatusCode(err, http.StatusPreconditionFailed):
		return false, nil // another run, or an attempt whose response was lost, has stored it; the VM verifies its SHA-256
	case hasStatusCode(err, http.StatusForbidden):
		err = errors.Join(err, errors.New("use a bucket of your own, on which you have roles/storage.objectAdmin"))
	}
	if err != nil {
		return false, fmt.Errorf("upload gs://%s/%s: %w", b.name, name, err)
	}
	return true, nil
}
