package approval_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/executord/executord/executor/internal/approval"
	"github.com/executord/executord/test/support/assert"
)

var errDenied = errors.New("denied")

func newQueue(options approval.Options[string]) *approval.Queue[string] {
	options.ID = func(item string) string { return item }
	return approval.NewQueue(options)
}

func TestDecideCompletesOnlyTheSelectedRequests(t *testing.T) {
	queue := newQueue(approval.Options[string]{})
	assert.Equal(t, queue.Pending(), []string{})
	first, _, third := assert.Must(queue.Add("a")), assert.Must(queue.Add("b")), assert.Must(queue.Add("c"))
	assert.Equal(t, queue.Pending(), []string{"a", "b", "c"})

	items, err := queue.Decide([]approval.Decision{{ID: "c", Err: errDenied}, {ID: "a"}}, nil)
	assert.NoError(t, err, first.Wait(t.Context()))
	assert.ErrorIs(t, third.Wait(t.Context()), errDenied)
	assert.Equal(t, items, []string{"c", "a"})
	assert.Equal(t, queue.Pending(), []string{"b"})
}

func TestDecideAppliesNothingWhenAnIDIsUnknownOrRepeated(t *testing.T) {
	queue := newQueue(approval.Options[string]{})
	assert.Must(queue.Add("a"))
	for _, id := range []string{"unknown", "a"} {
		_, err := queue.Decide([]approval.Decision{{ID: "a"}, {ID: id}}, func() { t.Error("onAccept was called") })
		assert.Equal(t, err, error(&approval.NotPendingError{ID: id}))
		assert.Equal(t, queue.Pending(), []string{"a"})
	}
}

func TestCancelledWaitRemovesTheItem(t *testing.T) {
	queue := newQueue(approval.Options[string]{})
	ctx, cancel := context.WithCancelCause(t.Context())
	cause := errors.New("approval timeout")
	cancel(cause)
	assert.ErrorIs(t, assert.Must(queue.Add("a")).Wait(ctx), cause)
	_, err := queue.Decide([]approval.Decision{{ID: "a"}}, nil)
	assert.ErrorContains(t, err, `"a" is not waiting`)
}

func TestAcceptedDecisionTakesPrecedenceOverCancellation(t *testing.T) {
	queue := newQueue(approval.Options[string]{})
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for range 100 { // select chooses at random between two ready cases
		request := assert.Must(queue.Add("a"))
		assert.Must(queue.Decide([]approval.Decision{{ID: "a"}}, nil))
		assert.NoError(t, request.Wait(ctx))
	}
}

func TestHooksRunInOrderAndLimitIsEnforced(t *testing.T) {
	var calls []string
	queue := newQueue(approval.Options[string]{
		Limit:    1,
		OnAdd:    func(item string) { calls = append(calls, "add "+item) },
		OnChange: func(pending []string) { calls = append(calls, fmt.Sprint(pending)) },
	})
	assert.Must(queue.Add("a"))
	_, err := queue.Add("b")
	assert.ErrorIs(t, err, approval.ErrFull)
	assert.Must(queue.Decide(nil, nil))
	assert.Must(queue.Decide([]approval.Decision{{ID: "a"}}, func() { calls = append(calls, "accept") }))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	assert.ErrorIs(t, assert.Must(queue.Add("c")).Wait(ctx), context.Canceled)
	assert.Equal(t, calls, []string{"add a", "[a]", "add b", "accept", "[]", "add c", "[c]", "[]"})
}
