package cfg

import (
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"regexp"
	"strings"
	"time"
	"unicode"

	"github.com/docker/go-units"

	"berth/internal/metadata"
	"berth/internal/pod"
	"berth/internal/resource/image"
	"berth/internal/resource/trust"
)

// A setter parses one value and stores it.
type setter func(value string) error

// buildSetters returns the setter of every key, by section and key name. Each writes to a field of c.
func (c *Config) buildSetters() map[string]map[string]setter {
	return map[string]map[string]setter{
		"modules": {
			"logs":   newSetter(&c.Modules.Logs, metadata.ParseBool),
			"prune":  newSetter(&c.Modules.Prune, metadata.ParseBool),
			"status": newSetter(&c.Modules.Status, metadata.ParseBool),
			"consul": newSetter(&c.Modules.Consul, metadata.ParseBool),
		},
		"runtime": {
			"path":              newSetter(&c.Runtime.Path, c.resolveProgram),
			"seccomp_directory": newSetter(&c.Runtime.SeccompDirectory, c.resolvePath),
		},
		"metadata": {"boot_wait": newSetter(&c.Metadata.BootTimeout, parseDuration)},
		"registry": {
			"plain_http": newSetter(&c.Registry.PlainHTTP, parseHosts),
			"mirrors":    newSetter(&c.Registry.Mirrors, parseMirrors),
		},
		"disk": {
			"image_cap":    newSetter(&c.Disk.ImageCap, requirePositive(parseSize)),
			"artifact_cap": newSetter(&c.Disk.ArtifactCap, requirePositive(parseSize)),
			"min_free":     newSetter(&c.Disk.MinFree, parseSize),
		},
		"logs": {
			"max_size":       newSetter(&c.Logs.MaxSize, requirePositive(parseSize)),
			"command":        newSetter(&c.Logs.Command, c.parseCommand),
			"command_exempt": newSetter(&c.Logs.CommandExempt, parsePodNames),
		},
		"hooks": {
			"directory":      newSetter(&c.Hooks.Directory, c.resolvePath),
			"required":       newSetter(&c.Hooks.Required, parseFileNames),
			"timeout":        newSetter(&c.Hooks.Timeout, requirePositive(parseDuration)),
			"finish_command": newSetter(&c.Hooks.FinishCommand, c.parseCommand),
		},
		"trust": {
			"keyring":          newSetter(&c.Trust.KeyringPath, c.resolvePath),
			"deploy_policy":    newSetter(&c.Trust.DeployPolicyPath, c.resolvePath),
			"artifact_auth":    newSetter(&c.Trust.ArtifactAuth, trust.ParseArtifactAuth),
			"artifact_keyring": newSetter(&c.Trust.ArtifactKeyringPath, c.resolvePath),
		},
		"artifacts": {"registry": newSetter(&c.Artifacts.Registry, parseHTTPURL)},
		"network": {
			"range":          newSetter(&c.Network.Range, parseAddressRange),
			"health_address": newSetter(&c.Network.HealthAddress, parseListenAddress),
			"drain_time":     newSetter(&c.Network.DrainTime, parseDuration),
		},
		"consul": {
			"address":    newSetter(&c.Consul.Address, parseConsulAddress),
			"node":       newSetter(&c.Consul.Node, parseString),
			"token":      newSetter(&c.Consul.Token, parseString),
			"token_file": newSetter(&c.Consul.TokenFile, c.resolvePath),
			"ca_file":    newSetter(&c.Consul.CAFile, c.resolvePath),
			"cert_file":  newSetter(&c.Consul.CertFile, c.resolvePath),
			"key_file":   newSetter(&c.Consul.KeyFile, c.resolvePath),
		},
		"metrics": {
			"enabled": newSetter(&c.Metrics.Enabled, metadata.ParseBool),
			"address": newSetter(&c.Metrics.Address, parseListenAddress),
		},
	}
}

func newSetter[T any](field *T, parse func(string) (T, error)) setter {
	return func(value string) (err error) {
		*field, err = parse(value)
		return err
	}
}

func requirePositive[T ~int64](parse func(string) (T, error)) func(string) (T, error) {
	return func(s string) (T, error) {
		n, err := parse(s)
		if err == nil && n == 0 {
			err = errors.New("must be greater than zero")
		}
		return n, err
	}
}

func parseString(s string) (string, error) { return s, nil }

// resolvePath resolves s relative to the config file's directory, because the agent's working directory is unspecified.
func (c *Config) resolvePath(s string) (string, error) {
	if filepath.IsAbs(s) {
		return s, nil
	}
	if strings.HasPrefix(s, "~") || strings.HasPrefix(s, "$") || strings.HasPrefix(s, "%") || strings.Contains(s, "://") {
		return "", errors.New("expected a path; ~ and variables are not expanded, and a URL is not downloaded")
	}
	return filepath.Join(filepath.Dir(c.Path), s), nil
}

// resolveProgram is resolvePath, except that a name without a directory is left for a PATH lookup.
func (c *Config) resolveProgram(s string) (string, error) {
	if filepath.Base(s) == s {
		return s, nil
	}
	return c.resolvePath(s)
}

func (c *Config) parseCommand(s string) ([]string, error) {
	argv, err := splitWords(s, unicode.IsSpace)
	if err != nil {
		return nil, err
	}
	if len(argv) == 0 || argv[0] == "" || strings.HasPrefix(argv[0], "[") {
		return nil, errors.New("expected a program and its arguments, separated by spaces")
	}
	argv[0], err = c.resolveProgram(argv[0])
	return argv, err
}

func parseList(s string) ([]string, error) {
	// In "[fd00::1], [fd00::2]", the first bracket is closed before the end, so it does not enclose a list.
	inner := strings.TrimSuffix(strings.TrimPrefix(s, "["), "]")
	if len(inner) == len(s)-2 && strings.Index(inner, "[") <= strings.Index(inner, "]") {
		s = inner
	}
	return splitWords(s, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

// parseValidatedList is parseList with a check of each entry. Its error does not quote the entry, which may contain a password.
func parseValidatedList(s string, validateEntry func(string) error) ([]string, error) {
	entries, err := parseList(s)
	for i, entry := range entries {
		if err := validateEntry(entry); err != nil {
			return nil, fmt.Errorf("entry %d %w", i+1, err)
		}
	}
	return entries, err
}

func parsePodNames(s string) ([]string, error) {
	return parseValidatedList(s, func(entry string) error {
		if _, err := pod.ParseName(entry); err != nil {
			return errors.New("is not the name of a pod; separate entries with commas, and use no wildcard")
		}
		return nil
	})
}

func parseFileNames(s string) ([]string, error) {
	return parseValidatedList(s, func(entry string) error {
		if entry == "" || strings.ContainsAny(entry, `/\;*?|`) {
			return errors.New("is not the name of a file; separate entries with commas, and use no directory or wildcard")
		}
		return nil
	})
}

func parseMirrors(s string) ([]image.Mirror, error) {
	entries, err := parseList(s)
	mirrors := []image.Mirror{}
	if err != nil || strings.EqualFold(s, "none") {
		return mirrors, err
	}
	for i, entry := range entries {
		mirror, err := image.ParseMirror(entry)
		if err != nil {
			return nil, fmt.Errorf("entry %d: %w", i+1, err)
		}
		mirrors = append(mirrors, mirror)
	}
	return mirrors, nil
}

func parseDuration(s string) (time.Duration, error) {
	d, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(s, " ", "")))
	if err != nil || d < 0 {
		return 0, fmt.Errorf("%q is not a duration; write it with a unit, such as 30s or 5m", s)
	}
	return d, nil
}

func parseSize(s string) (int64, error) {
	// A number below 1000 needs a unit, because "10" is more likely a mistake than ten bytes. The digit limits prevent overflow.
	if ok, _ := regexp.MatchString(`(?i)^(0|\d{1,6}(\.\d+)? ?([kmgt](i?b|i)?|b)|\d{4,18})$`, s); !ok {
		return 0, fmt.Errorf("%q is not a size; write it with a unit, such as 500M or 10G", s)
	}
	return units.RAMInBytes(strings.TrimRight(s, "iI"))
}

func parseAddressRange(s string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(s)
	if err != nil || !prefix.Addr().Is4() {
		return prefix, fmt.Errorf("%q is not an IPv4 range, such as 172.29.0.0/16", s)
	}
	return prefix.Masked(), nil
}
