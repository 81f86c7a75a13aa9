package rpc

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/executord/executord/proto"
)

// message is a received frame.
type message struct {
	Version string          `json:"jsonrpc"`
	ID      json.RawMessage `json:"id"`
	Method  string          `json:"method"`
	Params  json.RawMessage `json:"params"`
	Result  json.RawMessage `json:"result"`
	Error   json.RawMessage `json:"error"`

	frameErr *proto.Error // non-nil if the frame is invalid
}

func (p *Peer) readFrames() error {
	for {
		m, err := p.readFrame()
		if err != nil {
			return err
		}
		if p.options.OnFrame != nil {
			p.options.OnFrame(m.err())
		}
		p.dispatch(m)
	}
}

func (p *Peer) readFrame() (message, error) {
	_, reader, err := p.conn.Reader(p.ctx)
	if err != nil {
		return message{}, err
	}
	limit := p.options.ReadLimit
	data, err := io.ReadAll(io.LimitReader(reader, int64(limit)+1))
	if err != nil {
		return message{}, err
	}
	if len(data) <= limit {
		return parseFrame(data), nil
	}
	m := parsePrefix(data)
	m.frameErr = proto.Errorf(proto.CodePayloadTooLarge, "the control frame is over the limit of %d bytes", limit)
	_, err = io.Copy(io.Discard, reader)
	return m, err
}

func parseFrame(data []byte) message {
	var m message
	err := proto.Decode(data, &m)
	if string(m.ID) == "null" {
		m.ID = nil
	}
	_, malformed := errors.AsType[*json.SyntaxError](err)
	switch {
	case malformed:
		m.frameErr = proto.Errorf(proto.CodeParseError, "the frame is not valid JSON")
	case err != nil:
		m.frameErr = proto.Errorf(proto.CodeInvalidRequest, "the frame is not a JSON-RPC message: %v", err)
	case m.Version != "2.0":
		m.frameErr = proto.Errorf(proto.CodeInvalidRequest, `jsonrpc must be "2.0"`)
	case m.Method == "" && !m.isResponse():
		m.frameErr = proto.Errorf(proto.CodeInvalidRequest, "the frame has no method, result or error")
	}
	return m
}

// parsePrefix extracts the id and the message kind, where present, from the prefix of an oversized frame.
func parsePrefix(data []byte) message {
	var m message
	decoder := json.NewDecoder(bytes.NewReader(data))
	if firstToken, _ := decoder.Token(); firstToken != json.Delim('{') {
		return m
	}
	for {
		name, err := decoder.Token()
		if err != nil {
			return m
		}
		var value any = new(json.RawMessage)
		switch name {
		case "id":
			value = &m.ID
		case "method":
			value = &m.Method
		case "result", "error":
			m.Result = json.RawMessage("null")
		}
		if decoder.Decode(value) != nil {
			return m
		}
	}
}

func (m message) isResponse() bool { return m.Method == "" && (m.Result != nil || m.Error != nil) }

func (m message) err() error {
	if m.frameErr == nil {
		return nil
	}
	return m.frameErr
}

// decodeResponse decodes a response into result, or returns its error.
func (m message) decodeResponse(result any) error {
	if m.frameErr != nil {
		return fmt.Errorf("invalid response: %s", m.frameErr.Message) // not a *proto.Error: the outcome is unknown
	}
	if m.Error != nil && string(m.Error) != "null" {
		rpcErr := &proto.Error{Code: proto.CodeInternalError}
		_ = json.Unmarshal(m.Error, rpcErr) // the code is decoded even if data has another type
		return rpcErr
	}
	if result == nil {
		return nil
	}
	if err := proto.Decode(m.Result, result); err != nil {
		return fmt.Errorf("invalid response: %w", err)
	}
	return nil
}

// dispatch never replies to a response, so two peers cannot exchange errors indefinitely.
func (p *Peer) dispatch(m message) {
	switch {
	case m.isResponse():
		if responses := p.unregisterCall(string(m.ID)); responses != nil {
			responses <- m
		}
	case m.frameErr != nil && m.ID == nil:
		p.respond(json.RawMessage(`""`), nil, m.frameErr)
	case m.frameErr != nil:
		p.respond(m.ID, nil, m.frameErr)
	case m.ID == nil:
		p.options.Handle(&Request{Method: m.Method, Params: m.Params, peer: p})
	default:
		select {
		case p.inboundSlots <- struct{}{}:
			p.options.Handle(&Request{ID: m.ID, Method: m.Method, Params: m.Params, peer: p})
		default:
			p.respond(m.ID, nil, proto.NewBusyError("%d requests are already in flight", cap(p.inboundSlots)))
		}
	}
}
