package httpclient_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"berth/internal/platform/httpclient"
	"berth/test/testutil"
)

func writePEM(t *testing.T, path, blockType string, der []byte) {
	t.Helper()
	testutil.RequireNoError(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: blockType, Bytes: der}), 0o600))
}

func startTLSServer(t *testing.T, clientAuth tls.ClientAuthType) *httptest.Server {
	server := httptest.NewUnstartedServer(http.HandlerFunc(echoAuthorization))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{ClientAuth: clientAuth}
	server.StartTLS()
	t.Cleanup(server.Close)
	return server
}

func assertReachable(t *testing.T, step string, factory *httpclient.Factory, target string, expected bool) {
	t.Helper()
	if _, err := fetchBody(factory.NewClient(), target); (err == nil) != expected {
		t.Errorf("%s: got error %v, expected success: %v", step, err, expected)
	}
}

func TestFactory_AuthorityInstalledLater(t *testing.T) {
	server := startTLSServer(t, tls.NoClientCert)
	bundle := filepath.Join(t.TempDir(), "bundle.pem")
	t.Setenv("SSL_CERT_FILE", bundle)
	factory := httpclient.NewFactory(httpclient.Options{})
	assertReachable(t, "before", factory, server.URL, false)
	writePEM(t, bundle, "CERTIFICATE", server.Certificate().Raw)
	assertReachable(t, "after", factory, server.URL, true)
}

func TestFactory_WithCertificates(t *testing.T) {
	server := startTLSServer(t, tls.RequireAnyClientCert)
	dir := t.TempDir()
	base := httpclient.NewFactory(httpclient.Options{})
	factory := base.WithCertificates(dir)
	writePEM(t, filepath.Join(dir, "ca.crt"), "CERTIFICATE", server.Certificate().Raw)
	assertReachable(t, "without a client certificate", factory, server.URL, false)
	writePEM(t, filepath.Join(dir, "client.cert"), "CERTIFICATE", server.Certificate().Raw)
	writePEM(t, filepath.Join(dir, "client.key"), "PRIVATE KEY",
		testutil.MustGet(x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)))
	assertReachable(t, "with both", factory, server.URL, true)
	assertReachable(t, "another registry", base.WithCertificates(t.TempDir()), server.URL, false)
	testutil.RequireNoError(t, os.Remove(filepath.Join(dir, "ca.crt")))
	assertReachable(t, "after removing the authority", factory, server.URL, false)
}
