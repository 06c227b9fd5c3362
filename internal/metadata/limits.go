package metadata

// KeyGuestAttributes is the metadata key that enables guest attributes.
const KeyGuestAttributes = "enable-guest-attributes"

// Compute Engine's metadata limits. The total size of all keys and values must be less than MaxTotalBytes. Google's
// documentation is inconsistent on whether a key may have 128 bytes, so MaxKeyBytes is one less.
const (
	MaxKeyBytes   = 127
	MaxValueBytes = 256 << 10
	MaxTotalBytes = 512 << 10
)
