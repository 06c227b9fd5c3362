package unpack

import "errors"

// ErrMissingLinkTarget indicates a hard link whose target is neither in the layer nor in LayerOptions.LowerDirs.
var ErrMissingLinkTarget = errors.New("hard link target is missing")

// LayerOptions configures ExtractLayer.
type LayerOptions struct {
	Limits
	// LowerDirs are the lower layers, lowest first, on the same filesystem. They are used only to resolve hard links.
	LowerDirs []string
}

// LayerInfo describes an extracted layer.
type LayerInfo struct {
	// DiskBytes is the estimated disk usage of the layer.
	DiskBytes int64
}
