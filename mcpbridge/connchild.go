package mcpbridge

import (
	"errors"
	"sync"

	"github.com/executord/executord/proto/channel"
)

// NewConnChild returns a Child for a server that is reached over conn, such as one at a URL.
// The Child terminates when conn does.
func NewConnChild(conn channel.Conn) Child {
	return &connChild{Conn: conn, done: make(chan struct{})}
}

type connChild struct {
	channel.Conn
	terminateOnce sync.Once
	exit          Exit
	done          chan struct{}
}

func (c *connChild) Read(idle func()) ([]byte, error) {
	msg, err := c.Conn.Read(idle)
	if err != nil && !errors.As(err, new(*channel.TooLargeError)) {
		c.terminate(Exit{Disconnected: true, ConnectionError: err.Error()})
	}
	return msg, err
}

func (c *connChild) Stop() {
	c.terminate(Exit{Disconnected: true})
	_ = c.Close() // the child has terminated even if Close fails
}

func (c *connChild) Wait() Exit {
	<-c.done
	return c.exit
}

func (c *connChild) terminate(exit Exit) {
	c.terminateOnce.Do(func() {
		c.exit = exit
		close(c.done)
	})
}
