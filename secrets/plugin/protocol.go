package plugin

import (
	"context"
	"errors"
	"net/rpc"
	"time"

	goplugin "github.com/hashicorp/go-plugin"

	"github.com/executord/executord/secrets"
)

const (
	pluginName = "secrets"
	// livenessFD is the read end of a pipe whose write end is open only in the daemon,
	// so it reaches EOF when the daemon exits for any reason.
	livenessFD = 3
)

var handshake = goplugin.HandshakeConfig{
	ProtocolVersion:  1,
	MagicCookieKey:   "EXECUTORD_PLUGIN",
	MagicCookieValue: "secrets",
}

// The wire types are aliases of unnamed structs, which net/rpc accepts without
// their being exported.
type (
	request = struct {
		Put                      bool
		Scheme, Path, Key, Value string
		Timeout                  time.Duration
	}
	response = struct {
		Value                      string
		Error                      string
		Failed, NotFound, ReadOnly bool
	}
)

// rpcPlugin implements the server and client sides of the go-plugin connection.
type rpcPlugin struct{ provider secrets.Provider }

func (p rpcPlugin) Server(*goplugin.MuxBroker) (any, error) { return &rpcService{p.provider}, nil }

func (rpcPlugin) Client(_ *goplugin.MuxBroker, client *rpc.Client) (any, error) { return client, nil }

type rpcService struct{ provider secrets.Provider }

// Call handles one request. A provider error is returned in the response, so an
// RPC error always means that the plugin process failed.
func (s *rpcService) Call(req request, res *response) error {
	ctx, cancel := context.WithTimeout(context.Background(), req.Timeout)
	defer cancel()
	ref := secrets.Ref{Scheme: req.Scheme, Path: req.Path, Key: req.Key}
	var value secrets.Value
	var err error
	if req.Put {
		err = s.provider.Put(ctx, ref, secrets.NewValue(req.Value))
	} else {
		value, err = s.provider.Get(ctx, ref)
	}
	if err != nil {
		res.Failed, res.Error = true, err.Error()
		res.NotFound, res.ReadOnly = errors.Is(err, secrets.ErrNotFound), errors.Is(err, secrets.ErrReadOnly)
		return nil
	}
	res.Value = value.Reveal()
	return nil
}

// providerError is a provider error decoded from a response.
type providerError struct {
	message            string
	notFound, readOnly bool
}

func (e *providerError) Error() string { return e.message }

func (e *providerError) Is(target error) bool {
	return e.notFound && target == secrets.ErrNotFound || e.readOnly && target == secrets.ErrReadOnly
}
