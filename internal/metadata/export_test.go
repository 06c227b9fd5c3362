package metadata

import (
	"context"
	"net"
)

// NewTestClient returns the client of a machine with the given GCE_METADATA_HOST and firmware. It connects only through dial.
func NewTestClient(envHost string, firmware Firmware, dial func(address string) (net.Conn, error)) *Client {
	c := NewWithHosts(findServerHosts(envHost, firmware)...)
	c.dial = func(_ context.Context, _, address string) (net.Conn, error) { return dial(address) }
	return c
}
