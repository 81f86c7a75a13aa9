package fakeclaude

import (
	"slices"
	"strings"
	"time"
)

// Fault is a failure injected into the next requests to one route.
type Fault struct {
	Route     string // as in the OpenAPI file, such as "POST /v1/sessions/{session_id}/events"
	SkipCount int    // number of requests to serve normally first
	Times     int    // the default is once

	// Before runs before the handler, and may block or call the Service, for example to cause a version conflict.
	Before func()

	// At most one of these replaces the reply.
	Status     int
	RetryAfter time.Duration // with Status
	Drop       bool          // close the connection without a response
	Truncate   bool          // close the connection after the headers of a 200
	Hang       bool          // send nothing until the client disconnects
	// Applied runs the handler although its response is replaced, to simulate an ambiguous failure.
	Applied bool
}

func (f Fault) replacesResponse() bool { return f.Status != 0 || f.Drop || f.Truncate || f.Hang }

type faults struct {
	pending         []*Fault
	streamEpoch     int
	cursorEpoch     int
	shouldDropDelta func(n int) bool
	rejectDeltas    bool
	reads, creates  []time.Time // request times within the last minute
}

// Inject adds a fault. Faults for the same route are consumed in order.
func (s *Service) Inject(fault Fault) {
	if s.spec.operation(fault.Route) == nil {
		panic("fakeclaude: no route " + fault.Route)
	}
	s.mutate(func() { s.faults.pending = append(s.faults.pending, &fault) })
}

func (f *faults) take(route string) Fault {
	i := slices.IndexFunc(f.pending, func(fault *Fault) bool { return fault.Route == route })
	if i < 0 {
		return Fault{}
	}
	fault := f.pending[i]
	fault.SkipCount--
	if fault.SkipCount >= 0 {
		return Fault{}
	}
	fault.Times--
	if fault.Times <= 0 {
		f.pending = slices.Delete(f.pending, i, i+1)
	}
	return *fault
}

// DropStreams aborts every open stream, and discards its unsent events.
func (s *Service) DropStreams() { s.mutate(func() { s.faults.streamEpoch++ }) }

// ExpireCursors invalidates every page cursor issued so far.
func (s *Service) ExpireCursors() { s.mutate(func() { s.faults.cursorEpoch++ }) }

// DropDeltas drops the nth delta of each message, counting from 0, if shouldDrop(n) is true.
func (s *Service) DropDeltas(shouldDrop func(n int) bool) {
	s.mutate(func() { s.faults.shouldDropDelta = shouldDrop })
}

// RejectDeltas makes every stream request with event_deltas fail with 400.
func (s *Service) RejectDeltas() { s.mutate(func() { s.faults.rejectDeltas = true }) }

// checkRateLimit counts a request against the organization's rate limits, in a sliding one-minute window. Every GET
// is a read, and a POST to a collection a create.
func (s *Service) checkRateLimit(route string) *apiError {
	window, maxRequests := &s.faults.reads, s.options.ReadsPerMinute
	if route == "POST /v1/sessions" || route == "POST /v1/memory_stores/{memory_store_id}/memories" {
		window, maxRequests = &s.faults.creates, s.options.CreatesPerMinute
	} else if !strings.HasPrefix(route, "GET ") {
		return nil
	}
	for len(*window) > 0 && time.Since((*window)[0]) > time.Minute {
		*window = (*window)[1:]
	}
	if len(*window) >= maxRequests {
		f := newAPIError(429, "more than %d requests a minute", maxRequests)
		f.retryAfter = time.Until((*window)[0].Add(time.Minute)).Truncate(time.Second) + time.Second
		return f
	}
	*window = append(*window, time.Now())
	return nil
}
