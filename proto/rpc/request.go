package rpc

import (
	"context"
	"encoding/json"
	"errors"
	"sync"

	"github.com/executord/executord/proto"
)

// Request is a received request or notification. A request holds one of the peer's inbound slots
// until Reply.
type Request struct {
	ID     json.RawMessage // nil in a notification
	Method string
	Params json.RawMessage

	peer      *Peer
	replyOnce sync.Once
}

// Decode decodes r.Params into params. Its error has the code -32602 and can be passed to Reply.
func (r *Request) Decode(params any) error {
	if r.Params == nil {
		return nil
	}
	if err := proto.Decode(r.Params, params); err != nil {
		return proto.Errorf(proto.CodeInvalidParams, "%s: %v", r.Method, err)
	}
	return nil
}

// Reply queues the response, ahead of any message that the caller sends later. It may be called from
// any goroutine. It does nothing for a notification or when called again. An err that wraps no
// *proto.Error is sent as -32603.
func (r *Request) Reply(result any, err error) {
	if r.ID == nil {
		return
	}
	r.replyOnce.Do(func() {
		<-r.peer.inboundSlots // released first, so that the remote peer's next request finds the slot free
		r.peer.respond(r.ID, result, err)
	})
}

// Go runs handler in a new goroutine and replies with its result. Its context is cancelled when the
// connection ends, and Run waits for it to return. After the connection has ended, handler is not run.
func (r *Request) Go(handler func(context.Context) (any, error)) {
	if r.ID == nil {
		return // a notification has no slot, so these goroutines would be unbounded
	}
	p := r.peer
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.closed {
		p.handlers.Go(func() { r.Reply(handler(p.ctx)) })
	}
}

func (p *Peer) respond(id json.RawMessage, result any, handlerErr error) {
	response := outgoingMessage{ID: id, Result: result}
	if handlerErr != nil {
		rpcErr, ok := errors.AsType[*proto.Error](handlerErr)
		if !ok {
			rpcErr = proto.Errorf(proto.CodeInternalError, "%v", handlerErr)
		}
		response = outgoingMessage{ID: id, Error: rpcErr}
	}
	data, err := encodeMessage(response)
	if err != nil {
		p.respond(id, nil, err)
		return
	}
	_ = sendContext(context.Background(), p, p.queue, frame{data: data}) // the response is dropped if the connection is lost
}
