package podfield

import (
	"cmp"
	"math"
	"math/big"
	"net/url"
	"path"
	"slices"
	"strings"

	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

var (
	// EnvNamePattern matches the name of an environment variable: printable ASCII other than "=".
	EnvNamePattern = yamlnode.NewPattern(`^[ -<>-~]+$`)
	// SHA256Pattern matches a SHA-256 checksum in hex, with an optional "sha256:" prefix.
	SHA256Pattern = yamlnode.NewPattern(`^(sha256:)?[0-9a-fA-F]{64}$`)

	drivePathPattern   = yamlnode.NewPattern(`^[A-Za-z]:[\\/]`)
	requestPathPattern = yamlnode.NewPattern(`^[^\x00-\x1f\x7f]*$`)
)

// IsValidName reports whether name follows the rules for pod names, which make it safe as a file name.
func IsValidName(name string) bool {
	_, err := pod.ParseName(name)
	return err == nil
}

// ValidateName records an error at field unless IsValidName(name). It returns name.
func ValidateName(field yamlnode.Value, name string) string {
	if !IsValidName(name) {
		field.Errorf("%s is not a valid name: use up to 128 letters, digits, '-', '_' or '.', with no leading '.'", yamlnode.Quote(name))
	}
	return name
}

// ParseName returns a required name that is safe as a file name.
func ParseName(value yamlnode.Value) string { return ValidateName(value, value.Required().Text()) }

// ParseOptionalPort returns a port number, or 0 for none.
func ParseOptionalPort(value yamlnode.Value) uint16 { return uint16(value.Int(0, math.MaxUint16)) }

// HasParentSegment reports whether slashPath has a ".." element.
func HasParentSegment(slashPath string) bool {
	return slices.Contains(strings.Split(slashPath, "/"), "..")
}

// ParseRelativePath returns a cleaned path that cannot leave its base directory, or "" for the base directory itself.
func ParseRelativePath(value yamlnode.Value) string {
	text := value.Text()
	if path.IsAbs(text) || HasParentSegment(text) {
		value.Errorf(`%s must be a relative path with no ".."`, yamlnode.Quote(text))
	}
	if cleaned := path.Clean(text); cleaned != "." {
		return cleaned
	}
	return ""
}

// ParseRequestPath returns the path of an HTTP request, or defaultPath if value is empty, with a leading slash.
func ParseRequestPath(value yamlnode.Value, defaultPath string) string {
	return "/" + strings.TrimPrefix(cmp.Or(value.Match(requestPathPattern, "the path of a URL"), defaultPath), "/")
}

// ParseSHA256 returns a checksum in lowercase hex without a prefix.
func ParseSHA256(value yamlnode.Value) string {
	return strings.ToLower(strings.TrimPrefix(value.Match(SHA256Pattern, "a SHA-256 of 64 hex digits"), "sha256:"))
}

// ParseLocation returns a download URL or a local path. Errors do not quote it, because it may contain a credential.
func ParseLocation(value yamlnode.Value) string {
	text := value.Text()
	if !strings.Contains(text, ":") || path.IsAbs(text) || drivePathPattern().MatchString(text) {
		return text
	}
	switch location, err := url.Parse(text); {
	case err != nil:
		value.Errorf("is not a valid URL")
	case !slices.Contains([]string{"https", "http", "gs", "file"}, location.Scheme):
		value.Errorf("must be an https, http, gs or file URL, or a path")
	case location.Scheme != "file" && location.Host == "":
		value.Errorf("has no host or bucket")
	}
	return text
}

// MaxAmountLength is the maximum length of the text of a resource amount. It bounds the cost of ScaleAmount.
const MaxAmountLength = 64

// maxAmountBits leaves room in an int64 for callers to double or round an amount.
const maxAmountBits = 61

// ScaleAmount returns decimal * scale * binaryUnit, rounded up. decimal must be a valid decimal number. binaryUnit is
// "" or one of K, M, G, T, P and E, which are powers of 1024. An overflow is an error at field.
func ScaleAmount(field yamlnode.Value, decimal, binaryUnit string, scale int64) int64 {
	exact, _ := new(big.Rat).SetString(decimal)
	amount := new(big.Int).Mul(exact.Num(), big.NewInt(scale))
	if binaryUnit != "" {
		amount.Lsh(amount, uint(10*(strings.Index("KMGTPE", binaryUnit)+1)))
	}
	remainder := new(big.Int)
	amount.QuoRem(amount, exact.Denom(), remainder)
	if remainder.Sign() > 0 {
		amount.Add(amount, big.NewInt(1))
	}
	if amount.BitLen() > maxAmountBits {
		field.Errorf("is too large")
		return 0
	}
	return amount.Int64()
}
