package unpack

import (
	"archive/tar"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/semaphore"
)

const (
	// maxBatchFiles bounds the time of one batch, and so the wait of an entry that depends on it.
	maxBatchFiles = 128
	// maxWriters bounds the memory of the batches in a process, at one chunk each.
	maxWriters = 32
)

// getWriterSlots returns the limit on the goroutines that write batches, which all extractions share.
var getWriterSlots = sync.OnceValue(func() *semaphore.Weighted {
	return semaphore.NewWeighted(int64(min(runtime.GOMAXPROCS(0), maxWriters)))
})

// smallFile is a regular file whose content is in memory.
type smallFile struct {
	name    string
	attrs   fileAttrs
	content []byte
}

// batch has consecutive small files of one directory. Creating them takes most of the time of a layer that has many, so
// batches are written on several cores.
type batch struct {
	parent *dirNode
	// handle belongs to the batch, because the tree closes its own when it leaves the directory.
	handle    dirHandle
	creator   fileCreator
	files     []smallFile
	buffer    *[chunkSize]byte
	usedBytes int
	// err is valid after done is closed.
	err  error
	done chan struct{}
}

// batchQueue tracks the files that an extraction has read and may not have created yet. Any other operation on the name of such
// a file first waits for it, so the result is that of extracting the entries in order.
type batchQueue struct {
	filling      *batch
	submitted    []*batch
	pendingNames map[entryID]bool
}

type entryID struct {
	parent *dirNode
	name   string
}

// canBatch excludes a file that could change how a later entry's path resolves, and one whose extended attributes could take much memory.
func (t *tree) canBatch(header *tar.Header, attrs fileAttrs, parent *dirNode, name string) bool {
	return supportsBatches && header.Typeflag == tar.TypeReg && header.Size <= chunkSize/2 && len(attrs.xattrs) == 0 &&
		parent.children[name] == nil && !t.lastPathHasLink
}

// addToBatch reads the size bytes of content, and schedules the creation of file in parent.
func (t *tree) addToBatch(parent *dirNode, file smallFile, size int, content io.Reader) error {
	if err := errors.Join(t.waitForName(parent, file.name), t.limits.countWritten(size)); err != nil {
		return err
	}
	queue := &t.batches
	if b := queue.filling; b != nil && (b.parent != parent || b.usedBytes+size > chunkSize || len(b.files) == maxBatchFiles) {
		if err := queue.submitFilling(); err != nil {
			return err
		}
	}
	if queue.filling == nil {
		if err := t.startBatch(parent); err != nil {
			return err
		}
	}
	b := queue.filling
	file.content = b.buffer[b.usedBytes : b.usedBytes+size]
	if _, err := io.ReadFull(content, file.content); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, content); err != nil { // a zip entry is verified at its end
		return err
	}
	b.usedBytes += size
	b.files = append(b.files, file)
	queue.pendingNames[entryID{parent, file.name}] = true
	return nil
}

func (t *tree) startBatch(parent *dirNode) error {
	parentHandle, err := t.openNode(parent)
	if err != nil {
		return err
	}
	handle, err := parentHandle.openChild(".")
	if err != nil {
		return err
	}
	t.batches.filling = &batch{
		parent: parent, handle: handle, creator: t.files, buffer: chunkPool.Get().(*[chunkSize]byte), done: make(chan struct{}),
	}
	return nil
}

// waitForName returns when no batch has a file called name in parent.
func (t *tree) waitForName(parent *dirNode, name string) error {
	if !t.batches.pendingNames[entryID{parent, name}] {
		return nil
	}
	return t.waitForBatches()
}

// waitForBatches returns when the file of every earlier entry exists.
func (t *tree) waitForBatches() error {
	err := t.batches.submitFilling()
	for _, b := range t.batches.submitted {
		<-b.done
	}
	return cmp.Or(err, t.batches.removeFinished())
}

// submitFilling writes the current batch: on another goroutine if a core is free, and otherwise before it returns.
func (q *batchQueue) submitFilling() error {
	b := q.filling
	if b == nil {
		return nil
	}
	q.filling = nil
	q.submitted = append(q.submitted, b)
	if slots := getWriterSlots(); slots.TryAcquire(1) {
		go func() {
			defer slots.Release(1)
			b.writeFiles()
		}()
	} else {
		b.writeFiles()
	}
	return q.removeFinished()
}

// removeFinished drops the batches that have been written, and returns their first error.
func (q *batchQueue) removeFinished() (err error) {
	q.submitted = slices.DeleteFunc(q.submitted, func(b *batch) bool {
		select {
		case <-b.done:
		default:
			return false
		}
		for _, file := range b.files {
			delete(q.pendingNames, entryID{b.parent, file.name})
		}
		err = cmp.Or(err, b.err)
		return true
	})
	return err
}

// discardAll releases every batch. Nothing is written after it has returned.
func (q *batchQueue) discardAll() {
	if q.filling != nil {
		q.filling.releaseResources()
	}
	for _, b := range q.submitted {
		<-b.done
	}
}

func (b *batch) writeFiles() {
	defer close(b.done)
	defer b.releaseResources()
	for _, file := range b.files {
		if err := b.writeFile(file); err != nil {
			b.err = wrapEntryError(b.parent.joinPath(file.name), err)
			return
		}
	}
}

// writeFile replaces an earlier entry with the same name, which canBatch has shown not to be a directory.
func (b *batch) writeFile(file smallFile) error {
	createFile := func() error {
		return b.creator.createFile(b.handle, file.name, file.attrs, func(w io.Writer) error {
			_, err := w.Write(file.content)
			return err
		})
	}
	if err := createFile(); !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := b.handle.removeFile(file.name); err != nil {
		return err
	}
	return createFile()
}

func (b *batch) releaseResources() {
	b.handle.close()
	chunkPool.Put(b.buffer)
}
