package vm

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"syscall"
	"time"
)

// HTTPGet requests url over a new connection, and returns the response body. A url such as ":8080/peer" refers to
// loopback. Any status other than 200 is an error.
func HTTPGet(url string) (string, error) {
	if strings.HasPrefix(url, ":") {
		url = "http://127.0.0.1" + url
	}
	client := http.Client{Timeout: 20 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get(url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", url, response.Status)
	}
	return string(body), err
}

// WaitForResponse waits until HTTPGet returns a body that contains expected.
func (v *VM) WaitForResponse(url, expected string) {
	v.T.Helper()
	v.WaitUntil(func() error {
		body, err := HTTPGet(url)
		if err == nil && !strings.Contains(body, expected) {
			err = fmt.Errorf("GET %s: got %q, expected %q", url, body, expected)
		}
		return err
	})
}

// CrashApp makes the app on port 8080 exit with code. It stops the test if no app listens on that port.
func (v *VM) CrashApp(code int) {
	v.T.Helper()
	if _, err := HTTPGet(fmt.Sprint(":8080/exit/", code)); err == nil || errors.Is(err, syscall.ECONNREFUSED) {
		v.T.Fatalf("expected the app on port 8080 to exit during the request, got error %v", err)
	}
}
