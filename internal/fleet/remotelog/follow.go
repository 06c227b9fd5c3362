package remotelog

import (
	"context"
	"maps"
	"time"

	"google.golang.org/api/logging/v2"

	"berth/internal/platform/syncutil"
)

const (
	// followInterval leaves two thirds of the project's quota to other readers.
	followInterval = 3 * time.Second
	// visibilityDelay is how long after its receiveTimestamp an entry may first appear in a result.
	visibilityDelay = 15 * time.Second
	// maxFollowAge limits the age of a late entry that Follow reports. A search without that bound is slow.
	maxFollowAge = time.Hour
)

// Follow is like Read, then calls onCaughtUp, and then reports each new entry once, until ctx is done or an error occurs. An entry
// that arrives late follows newer ones.
func (r *Reader) Follow(ctx context.Context, query Query, onEntries func([]Entry) error, onCaughtUp func()) error {
	f := follower{reader: r, query: query, onEntries: onEntries, reported: map[entryKey]time.Time{}}
	if err := f.reportStored(ctx); err != nil {
		return err
	}
	onCaughtUp()
	for syncutil.Sleep(ctx, followInterval) {
		if oldest := time.Now().Add(-maxFollowAge); oldest.After(f.query.Since) {
			f.query.Since = oldest
		}
		if err := f.reportNew(ctx); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// follower is the state of one Follow. It selects by the time of receipt, because VMs deliver at different delays.
type follower struct {
	reader    *Reader
	query     Query
	onEntries func([]Entry) error
	// beforeTail is the newest entry that Query.Tail excluded.
	beforeTail entryKey
	// receivedSince is the time of receipt before which every entry has been read. reported has that time of each later entry.
	receivedSince time.Time
	reported      map[entryKey]time.Time
}

func (f *follower) reportStored(ctx context.Context) error {
	if f.query.Tail == nil {
		return f.reportNew(ctx)
	}
	startedAt := time.Now()
	entries, err := f.reader.listNewest(ctx, f.query, max(*f.query.Tail, *f.query.Tail+1)) // max guards against an overflow
	if err != nil {
		return err
	}
	if len(entries) > *f.query.Tail {
		f.beforeTail = entries[0].getKey()
		f.query.Since = entries[0].Time
	}
	return f.reportPage(entries, startedAt)
}

func (f *follower) reportNew(ctx context.Context) error {
	startedAt := time.Now()
	filter := joinTerms(f.query.buildFilter(), formatTimeTerm("receiveTimestamp", f.receivedSince))
	for entries, err := range f.reader.iteratePages(ctx, f.query, logging.ListLogEntriesRequest{Filter: filter, PageSize: maxPageSize}) {
		if err == nil {
			err = f.reportPage(entries, startedAt)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// reportPage reports the entries that are new, and advances receivedSince. startedAt is when the first page was requested.
func (f *follower) reportPage(entries []Entry, startedAt time.Time) error {
	// An entry was received before now, so this offset gives a time on the service's clock that precedes the first page.
	offset := -time.Since(startedAt) - visibilityDelay
	var newEntries []Entry
	for _, entry := range entries {
		if _, wasReported := f.reported[entry.getKey()]; !wasReported && entry.getKey().isAfter(f.beforeTail) {
			f.reported[entry.getKey()] = entry.receivedAt
			newEntries = append(newEntries, entry)
		}
		if complete := entry.receivedAt.Add(offset); complete.After(f.receivedSince) {
			f.receivedSince = complete
		}
	}
	maps.DeleteFunc(f.reported, func(_ entryKey, receivedAt time.Time) bool { return receivedAt.Before(f.receivedSince) })
	if len(newEntries) == 0 {
		return nil
	}
	return f.onEntries(newEntries)
}
