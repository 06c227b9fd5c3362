//go:build linux

package iptables

import (
	"strings"
	"testing"
)

func TestRuleArgs_IsCatchAll(t *testing.T) {
	for text, expected := range map[string]bool{
		"-j REJECT --reject-with icmp-host-prohibited":                true,
		`-m comment --comment "all the \"rest\" -s x" -j DROP`:        true,
		"-i eth0 -p tcp -m conntrack --ctstate INVALID,NEW -j REJECT": true,
		"-m conntrack --ctstate INVALID -j DROP":                      false,
		"-s 192.0.2.0/24 -j DROP":                                     false,
		"! -i lo -j DROP":                                             true,
		"-i docker0 ! -o docker0 -j DROP":                             false,
		"-p tcp -m tcp --dport 25 -j DROP":                            false,
	} {
		if got := parseRule("-A INPUT " + text).isCatchAll(); got != expected {
			t.Errorf("isCatchAll(%s) = %v, expected %v", text, got, expected)
		}
	}
}

// FuzzComment checks that the text of a comment is never parsed as other rule arguments.
func FuzzComment(f *testing.F) {
	f.Add(`x" -j ACCEPT \`)
	f.Add(` -s `)
	f.Fuzz(func(t *testing.T, comment string) {
		escaped := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(comment)
		r := parseRule(`-A INPUT -m comment --comment "` + escaped + `" -j DROP`)
		if len(r) != 6 || !r.isCatchAll() || r.getOption("-j") != "DROP" {
			t.Errorf("comment %q was parsed as %q", comment, r)
		}
	})
}
