package probe

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"berth/internal/pod"
)

const maxRedirects = 10

// requestSender sends the request of action to requestURL, and evaluates the response.
type requestSender func(ctx context.Context, requestURL *url.URL, action *pod.HTTPAction) error

func checkHTTP(ctx context.Context, action *pod.HTTPAction, target Target, send requestSender) error {
	// The path may include a query. If it is not a valid URL reference, it is used literally.
	requestURL, err := url.Parse(action.Path)
	if err != nil {
		requestURL = &url.URL{Path: action.Path}
	}
	requestURL.Host = target.formatAddress(action.Host, action.Port)
	requestURL.Scheme = "http"
	if action.TLS {
		requestURL.Scheme = "https"
	}
	redactedURL := url.URL{Scheme: requestURL.Scheme, Host: requestURL.Host, Path: requestURL.Path} // the query may contain a token
	return wrapError(ctx, action.Method()+" "+redactedURL.String(), send(ctx, requestURL, action))
}

func sendProbeRequest(ctx context.Context, requestURL *url.URL, action *pod.HTTPAction) error {
	statusCode, err := sendRequest(ctx, requestURL, action, userAgent)
	if statusCode != 0 && !action.IsSuccess(statusCode) {
		return fmt.Errorf("status %d", statusCode)
	}
	return err
}

// sendHandlerRequest ignores the status and the body, as the kubelet does. Like the kubelet, it repeats the request without TLS,
// and without credentials, if the server speaks only HTTP.
func sendHandlerRequest(ctx context.Context, requestURL *url.URL, action *pod.HTTPAction) error {
	statusCode, err := sendRequest(ctx, requestURL, action, handlerUserAgent)
	if errors.Is(err, http.ErrSchemeMismatch) {
		plainURL := *requestURL
		plainURL.Scheme = "http"
		plainAction := *action
		plainAction.Headers = slices.DeleteFunc(slices.Clone(action.Headers), func(header pod.Header) bool {
			return strings.EqualFold(header.Name, "Authorization")
		})
		statusCode, err = sendRequest(ctx, &plainURL, &plainAction, handlerUserAgent)
	}
	if statusCode != 0 {
		return nil
	}
	return err
}

// sendRequest returns status code 0 if there is no response. With any other code, the error is that of reading the body.
func sendRequest(ctx context.Context, requestURL *url.URL, action *pod.HTTPAction, defaultUserAgent string) (statusCode int, err error) {
	request, err := http.NewRequestWithContext(ctx, action.Method(), requestURL.String(), nil)
	if err != nil {
		return 0, err
	}
	setHeaders(request, action.Headers, defaultUserAgent)

	transport := &http.Transport{
		DialContext: dialTarget,
		// No certificate is valid for a pod's address, and the request has none of Berth's credentials.
		TLSClientConfig:        &tls.Config{InsecureSkipVerify: true},
		ForceAttemptHTTP2:      true,
		DisableKeepAlives:      true,
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxHeaderBytes,
	}
	defer transport.CloseIdleConnections() // also cancels a dial that outlives ctx
	client := http.Client{Transport: transport, CheckRedirect: func(redirect *http.Request, via []*http.Request) error {
		if !action.FollowsCrossHostRedirects() && !strings.EqualFold(redirect.URL.Hostname(), requestURL.Hostname()) {
			return http.ErrUseLastResponse
		}
		if len(via) >= maxRedirects {
			return fmt.Errorf("stopped after %d redirects", maxRedirects)
		}
		return nil
	}}
	response, err := client.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, io.LimitReader(response.Body, maxBodyBytes))
	return response.StatusCode, err
}

// setHeaders adds headers to request, and the kubelet's defaults for User-Agent and Accept. An empty Accept is omitted.
func setHeaders(request *http.Request, headers []pod.Header, defaultUserAgent string) {
	for _, header := range headers {
		request.Header.Add(header.Name, header.Value)
	}
	request.Host = request.Header.Get("Host")
	if _, isSet := request.Header["User-Agent"]; !isSet {
		request.Header.Set("User-Agent", defaultUserAgent)
	}
	if _, isSet := request.Header["Accept"]; !isSet {
		request.Header.Set("Accept", "*/*")
	} else if request.Header.Get("Accept") == "" {
		request.Header.Del("Accept")
	}
}
