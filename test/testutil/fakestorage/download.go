package fakestorage

import (
	"bytes"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"google.golang.org/api/storage/v1"
)

const viewerRole = "roles/storage.objectViewer"

// The keys under which CallCounts counts downloads.
const (
	CallsDownloaded = "200 download"
	CallsDenied     = "403 AccessDenied"
)

// serveDownload implements GET of the XML API, with ranges. Only an unconditional binding of viewerRole allows a download.
func (s *Server) serveDownload(w http.ResponseWriter, r *http.Request) {
	content, apiErr := s.admitDownload(r)
	if apiErr != nil {
		w.Header().Set("Content-Type", "application/xml; charset=UTF-8")
		w.WriteHeader(apiErr.code)
		fmt.Fprintf(w, "<?xml version='1.0' encoding='UTF-8'?><Error><Code>%s</Code><Message>%s</Message></Error>", apiErr.reason, apiErr.message)
		return
	}
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
}

func (s *Server) admitDownload(r *http.Request) ([]byte, *apiError) {
	s.mu.Lock()
	defer s.mu.Unlock()
	email, isKnown := s.accountsByToken[getToken(r)]
	if !isKnown && getToken(r) != "" {
		return nil, &apiError{http.StatusUnauthorized, "AuthenticationRequired", "Authentication required."}
	}
	b := s.buckets[r.PathValue("bucket")]
	if b == nil {
		return nil, &apiError{http.StatusNotFound, "NoSuchBucket", "The bucket does not exist."}
	}
	isGranted := slices.ContainsFunc(b.bindings, func(binding *storage.PolicyBindings) bool {
		return binding.Role == viewerRole && !hasCondition(binding) &&
			(slices.Contains(binding.Members, "serviceAccount:"+email) || slices.Contains(binding.Members, "allUsers"))
	})
	if !isGranted || s.deniedDownloadCount > 0 {
		s.deniedDownloadCount = max(0, s.deniedDownloadCount-1)
		s.calls[CallsDenied]++
		return nil, &apiError{http.StatusForbidden, "AccessDenied", "Access denied."}
	}
	o := b.objects[r.PathValue("object")]
	// An unescaped plus sign is rejected, because the XML API may read it as a space.
	if rawPath, _, _ := strings.Cut(r.RequestURI, "?"); o == nil || strings.Contains(rawPath, "+") {
		return nil, &apiError{http.StatusNotFound, "NoSuchKey", "The key does not exist."}
	}
	s.calls[CallsDownloaded]++
	return o.content, nil
}
