package cfg

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
)

// isValidHost reports whether host is an IP address without brackets, or has the syntax of a host name.
func isValidHost(host string) bool {
	if _, err := netip.ParseAddr(host); err == nil {
		return true
	}
	for label := range strings.SplitSeq(strings.TrimSuffix(strings.ToLower(host), "."), ".") {
		if label == "" || strings.Trim(label, "abcdefghijklmnopqrstuvwxyz0123456789-_") != "" {
			return false
		}
	}
	return true
}

// isValidHostPort reports whether address is HOST or HOST:PORT, with a port that a client can connect to.
func isValidHostPort(address string) bool {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		if inner, hasBracket := strings.CutPrefix(address, "["); hasBracket && strings.HasSuffix(inner, "]") {
			address = strings.TrimSuffix(inner, "]")
		}
		return isValidHost(address)
	}
	number, err := strconv.ParseUint(port, 10, 16)
	return err == nil && number > 0 && isValidHost(host)
}

func parseHosts(s string) ([]string, error) {
	return parseValidatedList(strings.ToLower(s), func(entry string) error {
		switch {
		case strings.Contains(entry, "/"):
			return errors.New("is not HOST or HOST:PORT; omit the scheme and the path, and list each address of a range")
		case !isValidHostPort(entry):
			return errors.New("is not HOST or HOST:PORT; separate entries with commas, and use no wildcard")
		}
		return nil
	})
}

func parseListenAddress(s string) (string, error) {
	host, port, _ := net.SplitHostPort(s) // on failure the port is empty
	if _, err := strconv.ParseUint(port, 10, 16); err != nil || host != "" && !isValidHost(host) {
		return "", fmt.Errorf("%q is not HOST:PORT or :PORT", s)
	}
	return s, nil
}

// parseHTTPURL does not quote s in its error, because a URL may contain a password.
func parseHTTPURL(s string) (string, error) {
	location, err := url.Parse(s)
	if err != nil || location.Scheme != "http" && location.Scheme != "https" || !isValidHostPort(location.Host) {
		return "", errors.New("expected one https or http URL")
	}
	return s, nil
}

func parseConsulAddress(s string) (string, error) {
	candidate := s
	if !strings.Contains(s, "://") {
		candidate = "http://" + s
	}
	if strings.HasPrefix(candidate, "http://:") { // the local machine
		candidate = "http://localhost" + strings.TrimPrefix(candidate, "http://")
	}
	if _, err := parseHTTPURL(candidate); err != nil && !strings.HasPrefix(s, "unix://") {
		return "", errors.New("expected one HOST:PORT, or one http, https or unix URL")
	}
	return s, nil
}
