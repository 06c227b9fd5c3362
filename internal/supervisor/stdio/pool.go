package stdio

import (
	"hash/crc32"
	"sync"

	"berth/internal/pod"
)

type copyBuffer [64 << 10]byte

// Pool holds the buffers and locks that all Streams of a process share.
type Pool struct {
	platformPool
	buffers sync.Pool
	// upgradeMu is read-locked while a buffer holds output, and locked by Pause.
	upgradeMu sync.RWMutex
	podLogMus [64]sync.Mutex

	mu sync.Mutex
	// copiers has every logCopier whose pipe is open.
	copiers map[*logCopier]struct{}
}

func newPool(platform platformPool) *Pool {
	return &Pool{
		platformPool: platform,
		buffers:      sync.Pool{New: func() any { return new(copyBuffer) }},
		copiers:      map[*logCopier]struct{}{},
	}
}

// Pause waits until no buffer holds output, and blocks all copying until resume is called. The process can then exec
// or exit without losing or repeating output.
func (p *Pool) Pause() (resume func()) {
	p.upgradeMu.Lock()
	return p.upgradeMu.Unlock
}

// getPodLogMutex returns the lock under which a pod's output is stored. The lock is per pod and not per pipe, because two
// runs read the same pipe during a process transfer.
func (p *Pool) getPodLogMutex(name pod.Name) *sync.Mutex {
	return &p.podLogMus[crc32.ChecksumIEEE([]byte(name))%uint32(len(p.podLogMus))]
}

func (p *Pool) addCopier(copier *logCopier) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.copiers[copier] = struct{}{}
}

func (p *Pool) removeCopier(copier *logCopier) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.copiers, copier)
}
