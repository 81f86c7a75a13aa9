// Package watch streams a session and its subagents' threads: each stored event exactly once, and
// previews of the messages being generated.
package watch

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"go.uber.org/zap"

	"github.com/executord/executord/executor/claude/api"
	"github.com/executord/executord/proto/envelope"
)

const (
	// maxThreadStreams limits the subagents that are streamed. The events of the others are read
	// when a stream becomes available, or when their thread stops.
	maxThreadStreams = 8
	// statusInterval is how often the session is polled, because archiving a session emits no event.
	statusInterval = 5 * time.Second
)

// Options are the callbacks of Run, which calls them sequentially.
type Options struct {
	OnEvent func(Event) error
	// OnPreview receives a message's accumulated text, and finally Closed. If it is nil, no deltas are requested.
	OnPreview func(Preview)
}

type thread struct {
	id, agent string // both empty for the primary thread
	active    bool   // may produce more events
	hasUnread bool   // may have events that have not been read
	stop      func() // stops the thread's feed and waits for it; nil if there is no feed
}

// watcher is accessed by the goroutine of Run. Feeds only read its immutable fields.
type watcher struct {
	client   *api.Client
	session  string
	onEvent  func(Event) error
	previews *previewSet // nil if previews are disabled
	items    chan feedItem

	primary     *thread
	threads     []*thread
	threadsByID map[string]*thread
	seenEvents  map[string]bool
	finished    bool // according to the primary thread's events so far
}

// Run streams a session from its first event until it ends, or is idle for a reason other than requires_action.
func Run(ctx context.Context, client *api.Client, session string, options Options) error {
	w := &watcher{client: client, session: session, onEvent: options.OnEvent, items: make(chan feedItem),
		primary: &thread{}, threadsByID: map[string]*thread{}, seenEvents: map[string]bool{}}
	if options.OnPreview != nil {
		w.previews = &previewSet{onPreview: options.OnPreview, drafts: map[string]*draft{}}
	}
	ended, err := w.fetchIsEnded(ctx)
	if err != nil {
		return fmt.Errorf("read session %s: %w", session, err)
	}
	if !ended {
		ended, err = w.streamUntilDone(ctx)
	}
	if err == nil {
		err = w.readRemaining(ctx, ended)
	}
	w.previews.closeAll(nil)
	if api.Status(err) == http.StatusNotFound {
		if _, recheckErr := w.fetchIsEnded(ctx); api.Status(recheckErr) == http.StatusNotFound {
			return nil // the session was deleted during Run
		}
	}
	return err
}

func (w *watcher) fetchIsEnded(ctx context.Context) (bool, error) {
	var session struct {
		Status     string `json:"status"`
		ArchivedAt string `json:"archived_at"`
	}
	err := w.client.Get(ctx, api.Path("sessions", w.session), nil, &session)
	return session.Status == "terminated" || session.ArchivedAt != "", err
}

// streamUntilDone returns when the session has finished. ended means that its status showed that, not its events.
func (w *watcher) streamUntilDone(ctx context.Context) (ended bool, err error) {
	w.startFeed(ctx, w.primary)
	defer func() {
		for _, t := range append(w.threads, w.primary) {
			t.stopFeed()
		}
	}()
	statusTicker := time.NewTicker(statusInterval)
	defer statusTicker.Stop()
	for {
		select {
		case <-ctx.Done():
			return false, ctx.Err()
		case <-statusTicker.C:
			if ended, err := w.fetchIsEnded(ctx); ended || err != nil && !api.IsTransient(err) {
				return ended, err
			}
		case item := <-w.items:
			if item.err != nil && item.thread != w.primary {
				w.client.Log().Warn("thread not followed live", zap.String("thread", item.thread.id), zap.Error(item.err))
				continue
			}
			if err := cmp.Or(item.err, w.handleEvent(item.thread, item.event)); err != nil {
				return false, err
			}
			// An idle event in the middle of the history is not final, and a thread seen there may have stopped since.
			if item.thread != w.primary || !item.fromStream && !item.caughtUp {
				continue
			}
			if err := w.reconcileFeeds(ctx); err != nil || w.finished {
				return false, err
			}
		}
	}
}

func (w *watcher) startFeed(ctx context.Context, t *thread) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		w.runFeed(ctx, t)
	}()
	t.stop = func() { cancel(); <-done }
}

func (t *thread) stopFeed() {
	if t.stop != nil {
		t.stop()
		t.stop = nil
	}
}

// reconcileFeeds starts feeds for active threads, and reads the remaining events of stopped ones.
func (w *watcher) reconcileFeeds(ctx context.Context) error {
	streamCount := 0
	for _, t := range w.threads {
		if !t.active && t.hasUnread {
			t.stopFeed()
			if err := w.readHistory(ctx, t); err != nil && !api.IsTransient(err) {
				return err
			}
		} else if t.stop != nil {
			streamCount++
		}
	}
	for _, t := range w.threads {
		if t.active && t.stop == nil && streamCount < maxThreadStreams && !w.finished {
			streamCount++
			w.startFeed(ctx, t)
		}
	}
	return nil
}

func (w *watcher) readHistory(ctx context.Context, t *thread) error {
	for event, err := range api.List[json.RawMessage](ctx, w.client, w.historyPath(t), historyQuery) {
		if err := cmp.Or(err, w.handleEvent(t, event)); err != nil {
			return err
		}
	}
	t.hasUnread = false
	w.previews.closeAll(t)
	return nil
}

// readRemaining reads the events that no feed delivered, including those of threads that no event announced.
func (w *watcher) readRemaining(ctx context.Context, includePrimary bool) error {
	if includePrimary {
		if err := w.readHistory(ctx, w.primary); err != nil {
			return err
		}
	}
	type threadResource struct {
		ID       string `json:"id"`
		ParentID string `json:"parent_thread_id"`
		Agent    struct {
			Name string `json:"name"`
		} `json:"agent"`
	}
	for raw, err := range api.List[json.RawMessage](ctx, w.client, api.Path("sessions", w.session, "threads"), nil) {
		if err != nil {
			return err
		}
		if resource := envelope.Decode[threadResource](raw); resource.ParentID != "" {
			w.ensureThread(resource.ID, resource.Agent.Name)
		}
	}
	for _, t := range w.threads {
		if t.hasUnread {
			if err := w.readHistory(ctx, t); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *watcher) ensureThread(id, agent string) *thread {
	if w.threadsByID[id] == nil {
		w.threadsByID[id] = &thread{id: id, agent: cmp.Or(agent, id), hasUnread: true}
		w.threads = append(w.threads, w.threadsByID[id])
	}
	return w.threadsByID[id]
}

// handleEvent processes one stored or preview event from the history or stream of t.
func (w *watcher) handleEvent(t *thread, raw []byte) error {
	event := decodeEvent(raw, t.agent)
	if event.ID == "" {
		if id := cmp.Or(event.fields.EventID, event.fields.Event.ID); !w.seenEvents[id] {
			w.previews.applyDelta(t, id, event)
		}
		return nil
	}
	// A subagent's status event may arrive on its own thread first, so the primary thread's copy is
	// deduplicated separately for state tracking.
	if key := "primary " + event.ID; t == w.primary && !w.seenEvents[key] {
		w.seenEvents[key] = true
		w.updateState(event)
	}
	if w.seenEvents[event.ID] {
		return nil
	}
	w.seenEvents[event.ID] = true
	w.previews.close(event.ID)
	if event.Type == "span.model_request_end" {
		w.previews.closeAll(t)
	}
	if owner := w.threadsByID[event.fields.ThreadID]; owner != nil {
		event.Agent = owner.agent
	}
	w.client.Log().Debug("event", zap.String("session", w.session), zap.String("thread", t.id),
		zap.String("event", event.ID), zap.String("type", event.Type))
	return w.onEvent(event)
}

// updateState updates the state of the session and its threads from an event of the primary thread.
func (w *watcher) updateState(event Event) {
	requiresAction := event.fields.StopReason.Type == "requires_action"
	switch id := event.fields.ThreadID; event.Type {
	case "session.status_idle":
		w.finished = !requiresAction
	case "session.status_terminated", "session.deleted":
		w.finished = true
	case "session.status_running", "session.status_rescheduled", "user.message", "user.define_outcome":
		w.finished = false
	case "session.thread_created":
		w.ensureThread(id, event.fields.AgentName).setActive(true)
		// The primary thread reports its own status too, so only thread_created identifies a subagent.
	case "session.thread_status_running", "session.thread_status_rescheduled":
		w.threadsByID[id].setActive(true)
	case "session.thread_status_idle", "session.thread_status_terminated":
		w.threadsByID[id].setActive(requiresAction)
	}
}

func (t *thread) setActive(active bool) {
	if t != nil {
		t.active, t.hasUnread = active, true
	}
}
