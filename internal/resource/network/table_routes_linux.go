package network

import (
	"errors"
	"io/fs"
	"net/netip"
	"slices"

	"berth/internal/resource/network/link"
	"berth/internal/resource/network/nftables"
)

// The callers of the Manager methods in this file must hold m.mu.

// syncTableAndRoutes completes config, and installs the table and the routes of its address family.
func (m *Manager) syncTableAndRoutes(config nftables.Config) ([]link.ReplyRoute, error) {
	replyRoutes, err := link.SyncReplyRoutes(config.Range)
	if err != nil {
		return nil, err
	}
	config.LinkPrefix = link.NamePrefix(m.opts.ID)
	config.ForwardMark = link.ForwardMark
	config.MetadataEndpoints = listMetadataEndpoints(m.opts.MetadataHost)
	config.ReplyMarkMask = link.ReplyMarkMask
	for _, route := range replyRoutes {
		config.ReplyMarks = append(config.ReplyMarks, nftables.ReplyMark{Link: route.Link, Destination: route.Source, Mark: route.Mark})
	}
	if err := m.table.Replace(config, m.addNameElements(m.allocations.buildElements(m.opts.ID))); err != nil {
		return nil, err
	}
	if err := link.ClaimRange(config.Range); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	return replyRoutes, nil
}

// deleteTableAndRoutes reverts syncTableAndRoutes.
func (m *Manager) deleteTableAndRoutes(podRange netip.Prefix) error {
	return errors.Join(m.table.Delete(podRange.Addr().Is6()), link.DeleteReplyRoutes(podRange), link.ReleaseRange(podRange))
}

// syncMarkValidation makes the reverse path check use the fwmark on the links of replyRoutes. Otherwise a strict check would
// expect the pod's reply on the default route, and drop the request.
func (m *Manager) syncMarkValidation(replyRoutes []link.ReplyRoute, otherAgents nftables.OtherAgents) error {
	var names []string
	for _, route := range replyRoutes {
		if slices.Contains(m.routing.MarkValidatedLinks, route.Link) || !link.IsMarkValidated(route.Link) {
			names = append(names, route.Link)
		}
	}
	slices.Sort(names)
	names = slices.Compact(names)
	var errs []error
	for _, name := range m.routing.MarkValidatedLinks {
		if !slices.Contains(names, name) && !otherAgents.Exist {
			errs = append(errs, link.SetMarkValidated(name, false))
		}
	}
	if routing := m.routing; !slices.Equal(names, routing.MarkValidatedLinks) {
		routing.MarkValidatedLinks = names
		m.saveRouting(routing)
	}
	for _, name := range names {
		errs = append(errs, link.SetMarkValidated(name, true))
	}
	return errors.Join(errs...)
}
