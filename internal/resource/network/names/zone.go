// Package names decides which address a name has for which pod. The agent writes the result to each run's hosts file, and
// the supervisor's name server answers queries with it. The package performs no I/O.
package names

import (
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"berth/internal/pod"
)

// Domain contains the name of every pod.
const Domain = "berth.internal"

// GetServerAddress returns the address at which a pod reaches the name server. It is the one that Docker uses.
func GetServerAddress() netip.Addr { return netip.AddrFrom4([4]byte{127, 0, 0, 11}) }

// GetZoneFile returns the path of the stored Zone. The file exists only while the name server must run.
func GetZoneFile(runDir string) string { return filepath.Join(runDir, "zone.json") }

// FormatPodName returns the name that resolves to the pod from every pod of the VM.
func FormatPodName(name pod.Name) string { return string(name) + "." + Domain }

// ListServiceNames returns the names that resolve to service, as they do in Kubernetes.
func ListServiceNames(service pod.Service) []string {
	qualified := service.Name + "." + service.Namespace
	return []string{service.Name, qualified, qualified + ".svc", qualified + ".svc.cluster.local"}
}

// Zone is the configuration of the name server. Its JSON form is read by a supervisor of another version.
type Zone struct {
	Records []Record `json:"records"`
	// Clients has the runs with a pod network, by address.
	Clients map[netip.Addr]Client `json:"clients"`
	// Host is set if the name server also answers on the host's network.
	Host *Client `json:"host,omitempty"`
	// Range contains the clients and Gateway, which is the host's address on every link whose name starts with LinkPrefix.
	Range      netip.Prefix `json:"range"`
	Gateway    netip.Addr   `json:"gateway"`
	LinkPrefix string       `json:"linkPrefix"`
	// LoopbackResolver, if valid, is the resolver of the host that clients address as Gateway.
	LoopbackResolver netip.Addr `json:"loopbackResolver,omitzero"`
}

// Record gives a name an address.
type Record struct {
	// Name is in lower case, without a trailing dot.
	Name string `json:"name"`
	// Address is the zero value if only Pod itself can resolve the name.
	Address netip.Addr `json:"address,omitzero"`
	// Pod is empty if the name maps ports. A run of Pod resolves the name to its own address, so that it can listen on it.
	Pod         pod.Name `json:"pod,omitempty"`
	Application pod.Name `json:"application,omitempty"`
	// Network, if set, limits the record to the members of Application on that network.
	Network string `json:"network,omitempty"`
}

// Client is a run that resolves names.
type Client struct {
	Pod         pod.Name `json:"pod,omitempty"`
	Application pod.Name `json:"application,omitempty"`
	// Address is the zero value on the host's network.
	Address  netip.Addr `json:"address,omitzero"`
	Networks []string   `json:"networks,omitempty"`
	// Servers resolve all other names. A run that has only internal networks has none.
	Servers []netip.Addr `json:"servers,omitempty"`
}

// IsInDomain reports whether name, which must be in lower case, is Domain or a name below it.
func IsInDomain(name string) bool { return name == Domain || strings.HasSuffix(name, "."+Domain) }

// Resolve returns the addresses that name, which must be in lower case, has for client. The records of the client's
// application take precedence. Only Compose services that share an alias yield more than one address.
func (z *Zone) Resolve(client Client, name string) []netip.Addr {
	var own []netip.Addr
	var foreign netip.Addr
	for _, record := range z.Records {
		if record.Name != name {
			continue
		}
		address := record.Address
		if record.Pod == client.Pod && client.Address.IsValid() {
			address = client.Address
		}
		switch isSameApplication := record.Application == client.Application; {
		case !address.IsValid() || slices.Contains(own, address):
		case record.Network != "":
			if isSameApplication && slices.Contains(client.Networks, record.Network) {
				own = append(own, address)
			}
		case isSameApplication && len(own) == 0, record.Pod != "" && record.Pod == client.Pod:
			own = []netip.Addr{address}
		case !foreign.IsValid():
			foreign = address
		}
	}
	if len(own) == 0 && foreign.IsValid() {
		return []netip.Addr{foreign}
	}
	return own
}

// ListServers returns the sorted IPv4 name servers of all clients.
func (z *Zone) ListServers() []netip.Addr {
	var servers []netip.Addr
	for _, client := range z.Clients {
		servers = append(servers, client.Servers...)
	}
	servers = slices.DeleteFunc(servers, netip.Addr.Is6)
	slices.SortFunc(servers, netip.Addr.Compare)
	return slices.Compact(servers)
}
