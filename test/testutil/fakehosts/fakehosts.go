// Package fakehosts serves arbitrary host names on loopback, for code that accepts a dialer. For a built program, use
// package fakegoogle.
package fakehosts

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"berth/internal/platform/httpclient"
)

// Serve serves handler under every host name, and returns client options that dial only this server. Ports that end in 443
// use TLS, with a certificate generated for the requested server name.
func Serve(t testing.TB, handler http.Handler) httpclient.Options {
	t.Helper()
	publicKey, key, _ := ed25519.GenerateKey(nil) // the system's random source does not fail
	sign := func(cert, parent *x509.Certificate) ([]byte, error) {
		cert.NotAfter = time.Now().Add(time.Hour)
		return x509.CreateCertificate(rand.Reader, cert, parent, publicKey, key)
	}
	ca := &x509.Certificate{IsCA: true, BasicConstraintsValid: true}
	ca.Subject.CommonName = "Berth test CA"
	der, err := sign(ca, ca)
	if err == nil {
		ca, err = x509.ParseCertificate(der)
	}
	if err != nil {
		t.Fatal(err)
	}
	roots := x509.NewCertPool()
	roots.AddCert(ca)

	httpServer, httpsServer := httptest.NewServer(handler), httptest.NewUnstartedServer(handler)
	httpsServer.Config.ErrorLog = log.New(io.Discard, "", 0)
	httpsServer.TLS = &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		der, err := sign(&x509.Certificate{DNSNames: []string{hello.ServerName}}, ca)
		return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, err
	}}
	httpsServer.StartTLS()
	t.Cleanup(httpServer.Close)
	t.Cleanup(httpsServer.Close)
	return httpclient.Options{RootCAs: roots, DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
		server := httpServer
		if strings.HasSuffix(address, "443") {
			server = httpsServer
		}
		return new(net.Dialer).DialContext(ctx, network, server.Listener.Addr().String())
	}}
}
