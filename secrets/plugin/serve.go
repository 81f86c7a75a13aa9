// Package plugin runs secret providers as separate programs, over
// hashicorp/go-plugin. A plugin's main function calls [Serve]; the daemon starts
// it through a [Manager].
package plugin

import (
	"io"
	"os"
	"syscall"

	"github.com/hashicorp/go-hclog"
	goplugin "github.com/hashicorp/go-plugin"
	"golang.org/x/sys/unix"

	"github.com/executord/executord/secrets"
)

// Serve runs this program as a plugin for provider, and returns when the daemon
// disconnects. Call it first in main, and connect to the store on first use:
// after this call, the program and its children exit when the daemon does. Its
// stdout and stderr are written to the daemon's log.
func Serve(provider secrets.Provider) {
	if os.Getenv(handshake.MagicCookieKey) == handshake.MagicCookieValue {
		syscall.CloseOnExec(livenessFD)
		go exitWithDaemon()
		// go-plugin's default runner passes on the daemon's stdin, which may carry MCP messages. The AWS SDK
		// would pass it on to a credential_process.
		if devNull, err := os.Open(os.DevNull); err == nil {
			_ = unix.Dup2(int(devNull.Fd()), 0) // both descriptors are open
			devNull.Close()
		}
	}
	goplugin.Serve(&goplugin.ServeConfig{
		HandshakeConfig: handshake,
		Plugins:         goplugin.PluginSet{pluginName: rpcPlugin{provider}},
		Logger:          hclog.New(&hclog.LoggerOptions{Level: hclog.Warn, DisableTime: true}),
	})
}

func exitWithDaemon() {
	pgid := syscall.Getpgrp()
	if _, err := io.Copy(io.Discard, os.NewFile(livenessFD, "lifeline")); err == nil {
		// EOF without an error proves that the daemon started this process, in a separate process group.
		_ = syscall.Kill(-pgid, syscall.SIGKILL)
	}
	os.Exit(1)
}
