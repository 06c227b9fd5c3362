package httpclient

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

// systemBundlePaths are the files to which update-ca-certificates and update-ca-trust write the host's authorities.
var systemBundlePaths = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"}

// certificateFile identifies one version of a file.
type certificateFile struct {
	path       string
	size       int64
	modifiedAt time.Time
}

// transportCache holds one transport per certificate directory, and replaces it when one of its files changes. The
// standard library reads the host's authorities only once, so an authority that is installed later needs this.
type transportCache struct {
	opts Options
	// initialBundles are the system bundles when the cache was created. The standard library covers their content.
	initialBundles []certificateFile

	mu      sync.Mutex
	entries map[string]cachedTransport
}

type cachedTransport struct {
	files     []certificateFile
	transport *http.Transport
}

// getTransport returns the transport for the certificates in dir, which may be empty or missing.
func (c *transportCache) getTransport(dir string) (*http.Transport, error) {
	files := listCertificateFiles(dir)
	if len(files) == 0 {
		dir = ""
	}
	if bundles := listSystemBundles(); !slices.Equal(bundles, c.initialBundles) {
		files = append(files, bundles...)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	entry, exists := c.entries[dir]
	if exists && slices.Equal(entry.files, files) {
		return entry.transport, nil
	}
	tlsConfig, err := loadTLSConfig(c.opts.RootCAs, files)
	if err != nil {
		return nil, err
	}
	if exists {
		entry.transport.CloseIdleConnections()
	}
	c.entries[dir] = cachedTransport{files: files, transport: newTransport(c.opts, tlsConfig)}
	return c.entries[dir].transport, nil
}

func listSystemBundles() []certificateFile {
	if path := os.Getenv("SSL_CERT_FILE"); path != "" {
		return statFiles(path)
	}
	return statFiles(systemBundlePaths...)
}

// listCertificateFiles returns the files of dir in Docker's layout: authorities in *.crt, and client certificates in
// *.cert with their keys in *.key.
func listCertificateFiles(dir string) []certificateFile {
	entries, _ := os.ReadDir(dir) // Most registries have no directory.
	var paths []string
	for _, entry := range entries {
		if slices.Contains([]string{".crt", ".cert", ".key"}, filepath.Ext(entry.Name())) {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return statFiles(paths...)
}

// statFiles omits the paths that do not exist.
func statFiles(paths ...string) []certificateFile {
	var files []certificateFile
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			files = append(files, certificateFile{path: path, size: info.Size(), modifiedAt: info.ModTime()})
		}
	}
	return files
}

// loadTLSConfig returns a config that has files in addition to baseRoots. A nil baseRoots means the host's authorities.
func loadTLSConfig(baseRoots *x509.CertPool, files []certificateFile) (*tls.Config, error) {
	config := &tls.Config{RootCAs: baseRoots, ClientSessionCache: tls.NewLRUClientSessionCache(16)}
	if len(files) == 0 {
		return config, nil
	}
	if baseRoots == nil {
		var err error
		if baseRoots, err = x509.SystemCertPool(); err != nil {
			return nil, fmt.Errorf("read the host's certificate authorities: %w", err)
		}
	}
	config.RootCAs = baseRoots.Clone()
	for _, file := range files {
		switch filepath.Ext(file.path) {
		case ".key":
		case ".cert":
			certificate, err := tls.LoadX509KeyPair(file.path, strings.TrimSuffix(file.path, ".cert")+".key")
			if err != nil {
				return nil, fmt.Errorf("client certificate %s: %w; the name of an authority's file must end in .crt", file.path, err)
			}
			config.Certificates = append(config.Certificates, certificate)
		default:
			data, err := os.ReadFile(file.path)
			if err != nil {
				return nil, err
			}
			if !config.RootCAs.AppendCertsFromPEM([]byte(strings.TrimPrefix(string(data), "\ufeff"))) {
				return nil, fmt.Errorf("%s contains no certificate in PEM format", file.path)
			}
		}
	}
	return config, nil
}
