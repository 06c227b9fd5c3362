// Package fakegoogle serves local handlers under Google's host names, for tests of programs with hard-coded endpoints.
//
// It replaces /etc/hosts and listens on port 443, so it works only inside the sandbox and for one test at a time.
package fakegoogle

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"berth/test/testutil"
)

// Serve routes each host name in hosts to its handler until the test ends. It returns the path of the self-signed
// certificate and sets SSL_CERT_FILE to it for child processes, so the test cannot be parallel.
func Serve(t testing.TB, hosts map[string]http.Handler) (certFile string) {
	t.Helper()
	testutil.RequireSandbox(t)
	names := slices.Sorted(maps.Keys(hosts))
	cert, errCert := newSelfSignedCertificate(names)
	listener, errListen := net.Listen("tcp", "127.0.0.1:443")
	if err := errors.Join(errCert, errListen); err != nil {
		t.Fatal(err)
	}
	mux := http.NewServeMux()
	for name, handler := range hosts {
		mux.Handle(name+"/", handler)
	}
	server := &httptest.Server{
		Listener:    listener,
		Config:      &http.Server{Handler: mux},
		TLS:         &tls.Config{Certificates: []tls.Certificate{cert}, NextProtos: []string{"h2", "http/1.1"}},
		EnableHTTP2: true,
	}
	server.StartTLS()
	t.Cleanup(server.Close)

	dir := t.TempDir()
	certFile, hostsFile := filepath.Join(dir, "ca.pem"), filepath.Join(dir, "hosts")
	if err := errors.Join(
		os.WriteFile(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Certificate[0]}), 0o644),
		os.WriteFile(hostsFile, []byte("127.0.0.1 localhost\n127.0.0.1 "+strings.Join(names, " ")+"\n"), 0o644),
		exec.Command("mount", "--bind", hostsFile, "/etc/hosts").Run(),
	); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := exec.Command("umount", "--lazy", "/etc/hosts").Run(); err != nil {
			t.Error("restore /etc/hosts:", err)
		}
	})
	t.Setenv("SSL_CERT_FILE", certFile)
	return certFile
}

func newSelfSignedCertificate(names []string) (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	template := &x509.Certificate{
		DNSNames:  names,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		IsCA: true, BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
	}
	template.Subject.CommonName = "Berth's tests"
	der, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, err
}
