// Package memory reads memory stores.
package memory

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/executord/executord/executor/claude/api"
	"github.com/executord/executord/proto/envelope"
)

// Entry is a memory or, in a list of depth 1, a directory, whose path ends in a slash.
type Entry struct {
	Path string
	Raw  json.RawMessage // the service's JSON, unchanged
}

// memoryFields is the members of a memory that this package reads.
type memoryFields struct {
	ID      string `json:"id"`
	Path    string `json:"path"`
	Content string `json:"content"`
}

// List returns the entries below the directory prefix, sorted bytewise by path: all descendants for
// depth 0, and direct children for depth 1. The slashes around prefix are optional.
func List(ctx context.Context, client *api.Client, store, prefix string, depth int) (entries []Entry, err error) {
	if depth != 0 && depth != 1 {
		return nil, api.Invalidf("the service has no depth %d; use 1 for a directory's direct entries, or 0 for everything below it", depth)
	}
	err = walkEntries(ctx, client, store, prefix, depth, func(entry Entry) bool {
		entries = append(entries, entry)
		return true
	})
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(entries, func(a, b Entry) int { return strings.Compare(a.Path, b.Path) })
	return slices.CompactFunc(entries, func(a, b Entry) bool { return a.Path == b.Path }), nil
}

// walkEntries calls visit for each entry, in the service's order and possibly twice, until visit returns false.
func walkEntries(ctx context.Context, client *api.Client, store, prefix string, depth int, visit func(Entry) bool) error {
	query := url.Values{
		"limit": {"100"}, "depth": {strconv.Itoa(depth)}, "path_prefix": {strings.TrimSuffix(path.Join("/", prefix), "/") + "/"},
	}
	for raw, err := range api.List[json.RawMessage](ctx, client, api.Path("memory_stores", store, "memories"), query) {
		if err != nil {
			return fmt.Errorf("list memory store %s: %w", store, err)
		}
		if !visit(Entry{Path: envelope.Decode[memoryFields](raw).Path, Raw: raw}) {
			break
		}
	}
	return nil
}

// Read returns the memory at memoryPath, and its content.
func Read(ctx context.Context, client *api.Client, store, memoryPath string) (memory json.RawMessage, content string, err error) {
	memoryPath = path.Join("/", memoryPath)
	var id string
	err = walkEntries(ctx, client, store, path.Dir(memoryPath), 1, func(entry Entry) bool {
		if entry.Path == memoryPath {
			id = envelope.Decode[memoryFields](entry.Raw).ID
		}
		return id == ""
	})
	if err != nil {
		return nil, "", err
	} else if id == "" {
		return nil, "", api.Invalidf("store %s has no memory at %s; `executord-claude memory ls %[1]s` lists those it has", store, memoryPath)
	}
	if err := client.Get(ctx, api.Path("memory_stores", store, "memories", id), url.Values{"view": {"full"}}, &memory); err != nil {
		return nil, "", fmt.Errorf("read %s of memory store %s: %w", memoryPath, store, err)
	}
	return memory, envelope.Decode[memoryFields](memory).Content, nil
}
