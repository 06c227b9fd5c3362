package unpack

import (
	"bufio"
	"bytes"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

const (
	chunkSize = 128 << 10
	// maxZstdWindowBytes is the default limit of the zstd command.
	maxZstdWindowBytes = 128 << 20
)

// The garbage collector empties these pools when no extraction is running.
var (
	chunkPool       = sync.Pool{New: func() any { return new([chunkSize]byte) }}
	gzipReaderPool  = sync.Pool{New: func() any { return new(gzip.Reader) }}
	zstdDecoderPool = sync.Pool{New: func() any {
		// The options are valid. With a concurrency of 1 the decoder starts no goroutine and needs no Close.
		decoder, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindowBytes))
		return decoder
	}}
)

// openDecompressor detects gzip or zstd from the magic number of r, because media types and file names are unreliable.
// Other content is returned unchanged. release returns the decoder to its pool.
func openDecompressor(r io.Reader) (decompressed io.Reader, release func(), err error) {
	buffered := bufio.NewReaderSize(r, 32<<10) // the gzip reader takes a slow path near the end of each buffer
	magic, _ := buffered.Peek(4)               // the next Read returns the same error
	switch {
	case bytes.HasPrefix(magic, []byte{0x1f, 0x8b, 8}):
		reader := gzipReaderPool.Get().(*gzip.Reader)
		release = func() {
			_ = reader.Reset(nil) // drops the reference to r
			gzipReaderPool.Put(reader)
		}
		return reader, release, reader.Reset(buffered)
	case string(magic) == "\x28\xb5\x2f\xfd",
		len(magic) == 4 && magic[0]&0xf0 == 0x50 && string(magic[1:]) == "\x2a\x4d\x18": // a skippable frame, as pzstd writes
		decoder := zstdDecoderPool.Get().(*zstd.Decoder)
		release = func() {
			_ = decoder.Reset(nil) // drops the reference to r
			zstdDecoderPool.Put(decoder)
		}
		return decoder, release, decoder.Reset(buffered)
	}
	return buffered, func() {}, nil
}
