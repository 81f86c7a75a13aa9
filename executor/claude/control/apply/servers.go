package apply

import (
	"context"
	"crypto/rand"
	"net/http"

	"github.com/executord/executord/executor/host"
	"github.com/executord/executord/executor/internal/serverset"
	"github.com/executord/executord/mcpbridge/config"
	"github.com/executord/executord/mcpbridge/toolset"
)

// ListServers starts the servers of cfg on machine as the worker does, and stops them after each is
// ready or has failed. The settings of machine must have cfg compiled into them. client is for URL servers.
func ListServers(ctx context.Context, machine *host.Machine, client *http.Client, cfg *config.Config) ([]toolset.Status, error) {
	session, err := machine.Open("apply-"+rand.Text(), host.SessionOptions{})
	if err != nil {
		return nil, err
	}
	defer session.Close()
	set := serverset.OpenOnHost(serverset.HostOptions{Machine: machine, Session: session, Home: machine.Home(), Client: client}, cfg)
	defer set.Close()
	_, err = set.List(ctx)
	return set.Servers(), err
}
