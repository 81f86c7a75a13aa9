package webhooks

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"syscall"
	"time"

	"go.uber.org/zap"
)

const (
	maxCommands     = 16
	stopGracePeriod = 30 * time.Second
)

// runCommands runs the queued commands concurrently, because one may be a worker that runs for hours, but
// sequentially for each resource. A command that shutdown interrupts remains queued for the next run.
func (r *reconciler) runCommands(ctx context.Context) error {
	type commandResult struct {
		resource resourceRef
		err      error
	}
	var (
		queuedKeys   = map[resourceRef][]string{} // each resource's queue keys; the first is running or ready
		ready        []resourceRef
		startKey     string // the first queue key that has not been read
		runningCount int
		results      = make(chan commandResult)
	)
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		cancel()
		for range runningCount {
			<-results
		}
	}()
	for {
		err := commands.scan(r.db, startKey, func(key string, c change) bool {
			queuedKeys[c.resourceRef], startKey = append(queuedKeys[c.resourceRef], key), key+"\x00"
			if len(queuedKeys[c.resourceRef]) == 1 {
				ready = append(ready, c.resourceRef)
			}
			return true
		})
		if err != nil {
			return err
		}
		for ; runningCount < maxCommands && len(ready) > 0; runningCount, ready = runningCount+1, ready[1:] {
			resource, key := ready[0], queuedKeys[ready[0]][0]
			go func() { results <- commandResult{resource, r.runCommand(ctx, key)} }()
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-r.commandAdded:
		case result := <-results:
			runningCount--
			if result.err != nil {
				return result.err
			}
			if remaining := queuedKeys[result.resource][1:]; len(remaining) > 0 {
				queuedKeys[result.resource], ready = remaining, append(ready, result.resource)
			} else {
				delete(queuedKeys, result.resource)
			}
		}
	}
}

func (r *reconciler) runCommand(ctx context.Context, key string) error {
	queuedChange, _ := commands.read(r.db, key) // scan has already decoded it successfully
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", r.Command)
	// This process's stdout is reserved for change lines.
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(queuedChange.encodeLine()), os.Stderr, os.Stderr
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setpgid: true}, stopGracePeriod
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	if err := cmd.Run(); err != nil && ctx.Err() != nil && (cmd.ProcessState == nil || !cmd.ProcessState.Success()) {
		return ctx.Err()
	} else if err != nil && ctx.Err() == nil {
		r.log.Error("command failed", zap.String("type", queuedChange.Type), zap.String("id", queuedChange.ID), zap.Error(err))
	}
	return commands.delete(r.db, key)
}
