// Package hostinfo reads properties of the host.
package hostinfo
