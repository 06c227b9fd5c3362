package fakestorage

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"hash/crc32"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/api/storage/v1"
)

const (
	maxObjectNameBytes = 1024
	// minWriteInterval is the limit of one write per second to an object name.
	minWriteInterval = time.Second
)

type object struct {
	content    []byte
	generation int64
	writtenAt  time.Time
}

// PutObject stores an object, as another client would.
func (s *Server) PutObject(bucketName, name string, content []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.buckets[bucketName].storeObject(name, content)
}

// ListObjects returns the content of each object of a bucket, by name.
func (s *Server) ListObjects(bucketName string) map[string][]byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	contents := map[string][]byte{}
	for name, o := range s.buckets[bucketName].objects {
		contents[name] = o.content
	}
	return contents
}

func (b *bucket) storeObject(name string, content []byte) {
	b.objects[name] = &object{content: content, generation: b.getGeneration(name) + 1, writtenAt: time.Now()}
}

// getGeneration returns 0 if the object does not exist.
func (b *bucket) getGeneration(name string) int64 {
	if o := b.objects[name]; o != nil {
		return o.generation
	}
	return 0
}

func computeCRC32C(content []byte) string {
	return base64.StdEncoding.EncodeToString(binary.BigEndian.AppendUint32(nil, crc32.Checksum(content, crc32.MakeTable(crc32.Castagnoli))))
}

func (b *bucket) describeObject(name string) *storage.Object {
	o := b.objects[name]
	return &storage.Object{Name: name, Size: uint64(len(o.content)), Generation: o.generation, Crc32c: computeCRC32C(o.content)}
}

func getObject(b *bucket, r *http.Request) (*storage.Object, *apiError) {
	name := r.PathValue("object")
	if b.objects[name] == nil {
		return nil, &apiError{http.StatusNotFound, "notFound", "No such object: " + name}
	}
	resource := b.describeObject(name)
	if r.FormValue("projection") == "full" {
		resource.Acl = b.objectACL
	}
	return resource, nil
}

func (s *Server) insertObject(b *bucket, r *http.Request) (*storage.Object, *apiError) {
	resource, content, err := readMultipartUpload(r)
	if err != nil {
		return nil, newInvalidError("Invalid upload: %v", err)
	}
	name := resource.Name
	if name == "" || name == "." || name == ".." || len(name) > maxObjectNameBytes || !utf8.ValidString(name) ||
		strings.ContainsAny(name, "\r\n") || strings.HasPrefix(name, ".well-known/acme-challenge/") {
		return nil, newInvalidError("Invalid object name %q", name)
	}
	if actual := computeCRC32C(content); resource.Crc32c != "" && resource.Crc32c != actual {
		return nil, newInvalidError("The CRC32C of the content is %q, not %q", actual, resource.Crc32c)
	}
	if expected := r.URL.Query().Get("ifGenerationMatch"); expected != "" && expected != strconv.FormatInt(b.getGeneration(name), 10) {
		return nil, newPreconditionError()
	}
	if old := b.objects[name]; old != nil {
		if apiErr := s.checkPermission("storage.objects.delete"); apiErr != nil {
			return nil, apiErr
		}
		if time.Since(old.writtenAt) < minWriteInterval {
			return nil, &apiError{http.StatusTooManyRequests, "rateLimitExceeded", "The object exceeded the rate limit for mutations"}
		}
	}
	b.storeObject(name, content)
	return b.describeObject(name), nil
}

func readMultipartUpload(r *http.Request) (resource *storage.Object, content []byte, err error) {
	_, parameters, err := mime.ParseMediaType(r.Header.Get("Content-Type"))
	if err != nil || r.URL.Query().Get("uploadType") != "multipart" {
		return nil, nil, errors.Join(errors.New("only uploadType=multipart is implemented"), err)
	}
	parts := multipart.NewReader(r.Body, parameters["boundary"])
	part, err := parts.NextPart()
	if err != nil {
		return nil, nil, err
	}
	resource = &storage.Object{}
	if err := json.NewDecoder(part).Decode(resource); err != nil {
		return nil, nil, err
	}
	if part, err = parts.NextPart(); err != nil {
		return nil, nil, err
	}
	content, err = io.ReadAll(part)
	return resource, content, err
}
