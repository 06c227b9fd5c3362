package compose

import (
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"
	"github.com/xhit/go-str2duration/v2"

	"berth/internal/intent/manifest/compose/embedded"
	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

const (
	// maxDuration and maxSizeBytes leave room for arithmetic in an int64.
	maxDuration  = 365 * 24 * time.Hour
	maxSizeBytes = 1 << 60
)

// removeExtensions returns value without the "x-" keys of other programs.
func removeExtensions(value yamlnode.Value) yamlnode.Value {
	if !value.IsMap() {
		return value
	}
	return value.WithEntries(slices.DeleteFunc(value.Entries(), func(entry yamlnode.Entry) bool {
		return strings.HasPrefix(entry.Key, "x-") && entry.Key != embedded.KeyExtension
	}))
}

// parseObject checks value against schema. Every object of a Compose file may have extensions.
func parseObject(value yamlnode.Value, schema *yamlnode.Schema) yamlnode.Object {
	return removeExtensions(value).Object(schema)
}

func indexEntries(entries []yamlnode.Entry) map[string]yamlnode.Value {
	values := make(map[string]yamlnode.Value, len(entries))
	for _, entry := range entries {
		values[entry.Key] = entry.Value
	}
	return values
}

func sortEntries(values map[string]yamlnode.Value) []yamlnode.Entry {
	var entries []yamlnode.Entry
	for _, key := range slices.Sorted(maps.Keys(values)) {
		entries = append(entries, yamlnode.Entry{Key: key, Value: values[key]})
	}
	return entries
}

// listItems returns the items of a list, or a scalar as the only item.
func listItems(value yamlnode.Value) []yamlnode.Value {
	if value.IsSet() && !value.IsList() && !value.IsMap() {
		return []yamlnode.Value{value}
	}
	return value.Items()
}

// parseKeyValues returns a map, or a list of KEY=VALUE and KEY, sorted by key. The last item for a key applies.
func parseKeyValues(value yamlnode.Value) []yamlnode.Entry {
	if !value.IsList() {
		return value.Entries()
	}
	values := map[string]yamlnode.Value{}
	for _, item := range value.Items() {
		if item.IsMap() {
			item.Errorf(`must be KEY=VALUE, not a map; quote an item that contains ": "`)
			continue
		}
		key, text, hasValue := strings.Cut(item.Required().Text(), "=")
		values[key] = item.AsNull()
		if hasValue {
			values[key] = item.WithText(text)
		}
	}
	return sortEntries(values)
}

// parseNamedEntries returns a map, or a list of names as entries with null values, sorted by key.
func parseNamedEntries(value yamlnode.Value) []yamlnode.Entry {
	if !value.IsList() {
		return value.Entries()
	}
	values := map[string]yamlnode.Value{}
	for _, item := range value.Items() {
		values[item.Required().Text()] = item.AsNull()
	}
	return sortEntries(values)
}

// convertToTextMap returns nil for no entries, so that the result is unchanged by a JSON round trip.
func convertToTextMap(entries []yamlnode.Entry) map[string]string {
	if len(entries) == 0 {
		return nil
	}
	texts := make(map[string]string, len(entries))
	for _, entry := range entries {
		texts[entry.WithText(entry.Key).Text()] = entry.Text()
	}
	return texts
}

// removeDuplicates keeps the first occurrence of each item.
func removeDuplicates[T comparable](items []T) []T {
	isKept := map[T]bool{}
	return slices.DeleteFunc(items, func(item T) bool {
		isDuplicate := isKept[item]
		isKept[item] = true
		return isDuplicate
	})
}

// parseDuration returns a duration such as 1m30s or 1d, or 0 if value is empty.
func parseDuration(value yamlnode.Value) time.Duration {
	text := value.Text()
	if text == "" {
		return 0
	}
	duration, err := str2duration.ParseDuration(text)
	if err != nil || duration < 0 || duration > maxDuration {
		value.Errorf("must be a duration with a unit, such as 30s or 1m30s, and at most a year, not %s", yamlnode.Quote(text))
		return 0
	}
	return duration
}

// parseSize returns a number of bytes such as 512m, or 0 if value is empty. Every unit is a power of 1024.
func parseSize(value yamlnode.Value) int64 {
	text := value.Text()
	if text == "" {
		return 0
	}
	// go-units has no range check, and takes NaN for a number.
	size, err := units.RAMInBytes(text)
	if err != nil || size < 0 || size > maxSizeBytes || !sizePattern().MatchString(text) {
		value.Errorf("must be a size such as 1048576, 512m or 1.5gb, not %s", yamlnode.Quote(text))
		return 0
	}
	return size
}

var sizePattern = yamlnode.NewPattern(`^(\d+\.?\d*|\.\d+) ?(?i:[kmgtp]i?b|[kmgtpb])?$`)

// parseMillicores returns a number of CPUs in thousandths, rounded up, or 0 if value is empty.
func parseMillicores(value yamlnode.Value) int64 {
	text := value.Text()
	if text == "" {
		return 0
	}
	if len(text) > podfield.MaxAmountLength || !decimalPattern().MatchString(text) {
		value.Errorf("must be a number of CPUs such as 0.5 or 2, not %s", yamlnode.Quote(text))
		return 0
	}
	return podfield.ScaleAmount(value, text, "", pod.MillicoresPerCore)
}

var decimalPattern = yamlnode.NewPattern(`^(\d+\.?\d*|\.\d+)$`)

// parseMode returns file mode bits up to maximum. As in compose-go, a string is octal, and a number is so only with a leading 0.
func parseMode(value yamlnode.Value, maximum int64) int64 {
	text := value.Text()
	base := 0
	if value.Tag() == "!!str" && !strings.HasPrefix(text, "0") {
		base = 8
	}
	mode, err := strconv.ParseInt(text, base, 64)
	if err != nil || mode < 0 || mode > maximum {
		value.Errorf("must be an octal mode from 0 to %#o, with its leading zero, not %s", maximum, yamlnode.Quote(text))
		return 0
	}
	return mode
}

// parseID returns a numeric user or group ID, or 0 if value is missing.
func parseID(value yamlnode.Value) uint32 {
	id, err := strconv.ParseUint(value.Text(), 10, 31)
	if err != nil && value.IsSet() {
		value.Errorf("must be a numeric ID from 0 to %d, not %s", math.MaxInt32, yamlnode.Quote(value.Text()))
	}
	return uint32(id)
}

// parseSecretCapableText returns the text of a value that may be a reference to Secret Manager.
func parseSecretCapableText(value yamlnode.Value) string {
	text := value.Text()
	if reference, ok := embedded.ParseSecretReference(text); ok {
		podfield.ParseSecretName(value.WithText(reference.Name))
	}
	return text
}
