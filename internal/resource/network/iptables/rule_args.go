//go:build linux

package iptables

import (
	"slices"
	"strings"
)

// ruleArgs holds the arguments of a rule, as `iptables -S` prints them after the chain name.
type ruleArgs []string

// parseRule splits a line of `iptables -S` into arguments. A quoted argument that contains spaces, which Berth never
// writes, is truncated to its first word.
func parseRule(line string) ruleArgs {
	var r ruleArgs
	quoted := false
	for _, word := range strings.Fields(line)[2:] {
		if !quoted {
			r = append(r, strings.Trim(word, `"`))
		}
		if strings.Count(strings.NewReplacer(`\\`, "", `\"`, "").Replace(word), `"`)%2 == 1 {
			quoted = !quoted
		}
	}
	return r
}

// getOption returns the argument of option, or "" if the rule does not have that option.
func (r ruleArgs) getOption(option string) string {
	for i := 0; i+1 < len(r); i++ {
		switch r[i] {
		case option:
			return r[i+1]
		case "--comment":
			i++
		}
	}
	return ""
}

// isCatchAll reports whether the rule matches any client: it restricts only the protocol, the input interface or the
// connection state NEW, and no address, port or rate.
func (r ruleArgs) isCatchAll() bool {
	for len(r) >= 2 && r[0] != "-j" && r[0] != "-g" {
		switch option, value := r[0], r[1]; {
		case option == "!" && value == "-i" && len(r) > 2:
			r = r[1:]
		case option == "-i", option == "--comment":
		case option == "-p" && (value == "tcp" || value == "udp"):
		case option == "-m" && slices.Contains([]string{"comment", "conntrack", "state", "tcp", "udp"}, value):
		case (option == "--ctstate" || option == "--state") && strings.Contains(value, "NEW"):
		default:
			return false
		}
		r = r[2:]
	}
	return true
}
