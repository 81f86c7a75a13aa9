package tools

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"
)

// rowCollector collects rows from a walker's workers. It stores the rows that sort first and fit in budget,
// and counts the rest, so the result does not depend on traversal order.
type rowCollector struct {
	budget int

	mu        sync.Mutex
	groups    []rowGroup
	byteCount int
	cutoff    string // rows that sort after it are dropped; empty until the budget is exceeded
	totalRows int
}

// rowGroup is the rows of one path, each ending in a newline.
type rowGroup struct{ path, text string }

// mayInclude reports whether the rows of path can still appear in the result.
func (r *rowCollector) mayInclude(path string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.cutoff == "" || path <= r.cutoff
}

// addRows records count rows for path. text may have fewer rows if it alone exceeds the budget, and may be
// empty if mayInclude(path) is false.
func (r *rowCollector) addRows(path, text string, count int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.totalRows += count
	if r.cutoff != "" && path > r.cutoff {
		return
	}
	r.groups = append(r.groups, rowGroup{path, text})
	r.byteCount += len(text)
	if r.byteCount > 2*r.budget {
		r.sortAndTrim()
	}
}

func (r *rowCollector) sortAndTrim() {
	slices.SortFunc(r.groups, func(a, b rowGroup) int { return strings.Compare(a.path, b.path) })
	r.byteCount = 0
	for i, group := range r.groups {
		r.byteCount += len(group.text)
		if r.byteCount > r.budget {
			r.groups, r.cutoff = slices.Delete(r.groups, i+1, len(r.groups)), group.path
			return
		}
	}
}

// buildResult returns the sorted rows, with a notice if some were omitted. Call it after the workers have finished.
func (r *rowCollector) buildResult(noun, hint string, notices ...string) Result {
	r.sortAndTrim()
	var builder strings.Builder
	for _, group := range r.groups {
		builder.WriteString(group.text)
	}
	output := fitPrefix(builder.String(), r.budget)
	output = output[:strings.LastIndexByte(output, '\n')+1]
	if count := strings.Count(output, "\n"); count < r.totalRows {
		output += fmt.Sprintf("[truncated: the first %d of %d %s are shown; %s]\n", count, r.totalRows, noun, hint)
	} else if r.totalRows == 0 {
		output = "no " + noun + "\n"
	}
	return newTextResult("%s%s", output, strings.Join(notices, ""))
}

// formatSkipNotice returns a notice about count skipped entries, or "" if count is zero.
func formatSkipNotice(count int64, description string) string {
	if count == 0 {
		return ""
	}
	return fmt.Sprintf("[%s: %d]\n", description, count)
}

// quoteIfUnprintable quotes a path that has control characters or invalid UTF-8, so that it fits on one row.
func quoteIfUnprintable(path string) string {
	if strings.ContainsFunc(path, func(r rune) bool { return unicode.IsControl(r) || r == unicode.ReplacementChar }) {
		return strconv.Quote(path)
	}
	return path
}
