package ops

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/executord/executord/executor/host"
	"github.com/executord/executord/executor/host/tools"
	"github.com/executord/executord/mcpbridge"
)

// outcomes are all the values of the outcome label. The last is used for any unknown outcome.
var outcomes = [...]string{
	string(mcpbridge.OutcomeOK), string(mcpbridge.OutcomeToolError), string(mcpbridge.OutcomeError),
	string(mcpbridge.OutcomeCancelled), string(mcpbridge.OutcomeRefused), string(mcpbridge.OutcomeUnavailable),
	string(tools.Succeeded), string(tools.Failed), string(tools.Canceled), "other",
}

var buckets = [...]time.Duration{
	time.Millisecond, 5 * time.Millisecond, 25 * time.Millisecond, 100 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 5 * time.Second, 30 * time.Second, 2 * time.Minute, 10 * time.Minute,
}

// counters uses fixed arrays, so that a name chosen by a control plane cannot add a time series.
type counters struct{ starts, mcpCalls, builtinCalls histogram }

type histogram struct {
	// byOutcome counts each event once: under its outcome, in the smallest bucket that contains its duration.
	byOutcome   [len(outcomes)][len(buckets) + 1]atomic.Uint64
	totalMicros atomic.Int64
}

// observe runs for every call, so it uses two atomic additions and no lock or allocation.
func (c *counters) observe(a host.AuditRecord) {
	s := &c.mcpCalls
	if a.Kind == host.AuditStart {
		s = &c.starts
	} else if a.Server == "" {
		s = &c.builtinCalls
	}
	outcome := slices.Index(outcomes[:], a.Outcome)
	if outcome < 0 {
		outcome = len(outcomes) - 1
	}
	bucket := 0
	for bucket < len(buckets) && a.Duration > buckets[bucket] {
		bucket++
	}
	s.byOutcome[outcome][bucket].Add(1)
	s.totalMicros.Add(a.Duration.Microseconds())
}

// computeTotals sums the histogram by outcome and by bucket, loading each counter once.
func (s *histogram) computeTotals() (byOutcome [len(outcomes)]uint64, byBucket [len(buckets) + 1]uint64) {
	for outcome := range s.byOutcome {
		for bucket := range s.byOutcome[outcome] {
			n := s.byOutcome[outcome][bucket].Load()
			byOutcome[outcome] += n
			byBucket[bucket] += n
		}
	}
	return byOutcome, byBucket
}
