package app

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// NotifyShutdown returns drain, which the first SIGTERM or SIGINT cancels, and abort, which the second cancels.
// Both are also cancelled by parent and by stop.
func NotifyShutdown(parent context.Context) (drain, abort context.Context, stop func()) {
	abort, cancelAbort := context.WithCancel(parent)
	drain, cancelDrain := context.WithCancel(abort)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGTERM, os.Interrupt)
	go func() {
		defer signal.Stop(signals)
		for _, cancel := range []func(){cancelDrain, cancelAbort} {
			select {
			case <-signals:
			case <-abort.Done():
			}
			cancel()
		}
	}()
	return drain, abort, cancelAbort
}
