// Package nameserver answers the DNS queries of pods for the names of other pods, and forwards all other queries.
//
// It runs in the supervisor, so it does not depend on the agent, whose only part is to write the names.Zone. A pod's resolv.conf
// does not name it: an nftables table redirects the queries, and the kernel deletes that table when the supervisor exits.
// Pods then query their servers directly, and find the names in their hosts files.
package nameserver

import (
	"net/netip"
	"strings"

	"golang.org/x/net/dns/dnsmessage"

	"berth/internal/resource/network/names"
)

const (
	// ttlSeconds is short, because a name can be deleted.
	ttlSeconds = 10
	// maxAnswerCount keeps a response with the longest question within 512 bytes.
	maxAnswerCount = 14
)

// query is the part of a DNS request that a response repeats.
type query struct {
	header   dnsmessage.Header
	question dnsmessage.Question
}

// parseQuery returns false if message is not a request with a question.
func parseQuery(message []byte) (query, bool) {
	var parser dnsmessage.Parser
	header, err := parser.Start(message)
	if err != nil || header.Response {
		return query{}, false
	}
	question, err := parser.Question()
	return query{header: header, question: question}, err == nil
}

// answerLocally returns the response to the request message, or nil if another server must answer it.
func answerLocally(zone *names.Zone, client names.Client, message []byte) []byte {
	request, isValid := parseQuery(message)
	if !isValid || request.header.OpCode != 0 || request.question.Class != dnsmessage.ClassINET {
		return nil
	}
	name := strings.ToLower(strings.TrimSuffix(request.question.Name.String(), "."))
	addresses := zone.Resolve(client, name)
	switch {
	case len(addresses) > 0 && (request.question.Type == dnsmessage.TypeA || request.question.Type == dnsmessage.TypeALL):
		return request.buildResponse(dnsmessage.RCodeSuccess, addresses[:min(len(addresses), maxAnswerCount)])
	case len(addresses) > 0 || name == names.Domain:
		return request.buildResponse(dnsmessage.RCodeSuccess, nil) // NXDOMAIN for AAAA would deny that the name exists.
	case names.IsInDomain(name):
		return request.buildResponse(dnsmessage.RCodeNameError, nil)
	}
	return nil
}

// buildFailure returns the SERVFAIL response to the request message, or nil if that is invalid.
func buildFailure(message []byte) []byte {
	request, isValid := parseQuery(message)
	if !isValid {
		return nil
	}
	return request.buildResponse(dnsmessage.RCodeServerFailure, nil)
}

func (q query) buildResponse(code dnsmessage.RCode, addresses []netip.Addr) []byte {
	response := dnsmessage.Message{
		ID: q.header.ID, Response: true, OpCode: q.header.OpCode, Authoritative: code != dnsmessage.RCodeServerFailure,
		RecursionDesired: q.header.RecursionDesired, RecursionAvailable: true, RCode: code,
		Questions: []dnsmessage.Question{q.question},
	}
	for _, address := range addresses {
		response.Answers = append(response.Answers, dnsmessage.Resource{
			Header: dnsmessage.ResourceHeader{Name: q.question.Name, Class: dnsmessage.ClassINET, TTL: ttlSeconds},
			Body:   &dnsmessage.AResource{A: address.As4()},
		})
	}
	packed, err := response.Pack()
	if err != nil {
		return nil
	}
	return packed
}
