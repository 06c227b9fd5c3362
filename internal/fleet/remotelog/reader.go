package remotelog

import (
	"context"
	"iter"
	"slices"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/api/logging/v2"

	"berth/internal/platform/syncutil"
)

const (
	maxPageSize = 1000
	// requestInterval and requestBurst allow at most 60 requests in any minute.
	requestInterval = 1200 * time.Millisecond
	requestBurst    = 10
)

// API calls entries.list for one project, and retries transient errors.
type API interface {
	ListEntries(ctx context.Context, request logging.ListLogEntriesRequest) (*logging.ListLogEntriesResponse, error)
}

// Reader runs queries. It is safe for concurrent use.
type Reader struct {
	api     API
	limiter *rate.Limiter
}

// NewReader returns a Reader that calls api.
func NewReader(api API) *Reader {
	return &Reader{api: api, limiter: rate.NewLimiter(rate.Every(requestInterval), requestBurst)}
}

// Read calls onEntries with the entries that query selects, oldest first, in batches that are not empty. Without Query.Tail, it
// holds one page in memory.
func (r *Reader) Read(ctx context.Context, query Query, onEntries func([]Entry) error) error {
	if query.Tail != nil {
		entries, err := r.listNewest(ctx, query, *query.Tail)
		if err != nil || len(entries) == 0 {
			return err
		}
		return onEntries(entries)
	}
	for entries, err := range r.iteratePages(ctx, query, logging.ListLogEntriesRequest{Filter: query.buildFilter(), PageSize: maxPageSize}) {
		if err == nil && len(entries) > 0 {
			err = onEntries(entries)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// listNewest returns the newest count entries of query, oldest first.
func (r *Reader) listNewest(ctx context.Context, query Query, count int) ([]Entry, error) {
	if count == 0 {
		return nil, nil
	}
	// A page is never small, because matchesEntry may discard most of it.
	request := logging.ListLogEntriesRequest{
		Filter: query.buildFilter(), OrderBy: "timestamp desc", PageSize: int64(min(max(count, maxPageSize/10), maxPageSize)),
	}
	var newest []Entry
	for entries, err := range r.iteratePages(ctx, query, request) {
		if err != nil {
			return nil, err
		}
		newest = append(newest, entries[:min(len(entries), count-len(newest))]...)
		if len(newest) == count {
			break
		}
	}
	slices.Reverse(newest)
	return newest, nil
}

// iteratePages yields the entries of each page of request that match query. A page may be empty although more follow.
func (r *Reader) iteratePages(ctx context.Context, query Query, request logging.ListLogEntriesRequest) iter.Seq2[[]Entry, error] {
	return func(yield func([]Entry, error) bool) {
		for {
			if !syncutil.Sleep(ctx, r.limiter.Reserve().Delay()) {
				yield(nil, ctx.Err())
				return
			}
			page, err := r.api.ListEntries(ctx, request)
			if err != nil {
				yield(nil, err)
				return
			}
			var entries []Entry
			for _, stored := range page.Entries {
				if entry, isValid := parseEntry(stored, query.ReadsEvents); isValid && query.matchesEntry(entry) {
					entries = append(entries, entry)
				}
			}
			if !yield(entries, nil) || page.NextPageToken == "" {
				return
			}
			request.PageToken = page.NextPageToken
		}
	}
}
