package fakecompute

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
)

// Token is the only access token that the server accepts.
const Token = "local-compute-token"

const tokenPath = "/token"

// GenerateServiceAccountKey returns the content of a key file whose token endpoint is the server at serverURL. With an
// empty projectID it resembles a user's credentials, whose token endpoint cannot be changed.
func GenerateServiceAccountKey(serverURL, projectID string) ([]byte, error) {
	key, err := rsa.GenerateKey(rand.Reader, 1024) // a short key is faster, and the server verifies no signature
	if err != nil {
		return nil, err
	}
	return json.Marshal(map[string]string{
		"type":         "service_account",
		"project_id":   projectID,
		"client_email": "deployer@" + ProjectID + ".example",
		"private_key":  string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})),
		"token_uri":    serverURL + tokenPath,
	})
}

func serveToken(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	if r.PostFormValue("assertion") == "" {
		http.Error(w, `{"error":"invalid_grant"}`, http.StatusBadRequest)
		return
	}
	fmt.Fprintf(w, `{"access_token":%q,"token_type":"Bearer","expires_in":3600}`, Token)
}
