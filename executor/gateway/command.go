package gateway

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/executord/executord/sandbox"
	"github.com/executord/executord/secrets"
)

const (
	// exitGrace is how long a machine command may take to exit after Dismiss, and again after SIGTERM.
	exitGrace = 5 * time.Second
	// outputTailBytes is how much of a failed machine command's output its error includes.
	outputTailBytes = 2 << 10
)

// runMachineCommand starts a dedicated machine for one session, with a unique environment key.
func (p *ControlPlane) runMachineCommand(ctx context.Context, sessionID string) (*machine, error) {
	baseURL, err := p.getMachineURL()
	if err != nil {
		return nil, err
	}
	executor, key, err := p.registerExecutor()
	if err != nil {
		return nil, err
	}
	process, output, err := startShell(ctx, p.options.MachineCommand, buildMachineEnv(baseURL, key))
	if err != nil {
		executor.Revoke()
		return nil, fmt.Errorf("start the machine command: %w", err)
	}

	aliveCtx, cancelMachine := context.WithCancelCause(context.Background())
	outputDone := make(chan struct{})
	go func() {
		defer close(outputDone)
		defer output.Close()
		tail := relayOutput(output, key, p.options.Log.With(zap.String("session", sessionID)))
		// Exit code 0 may mean that the command has detached the executor, as a container engine does.
		if exit := process.Exit(); exit.Code != 0 {
			cancelMachine(fmt.Errorf("the machine command %s; it runs once for each session, so start a new session. "+
				"Its output ends: %s", exit, tail))
		}
	}()
	return &machine{executor: executor, aliveCtx: aliveCtx, dedicated: true, stop: func() {
		ctx, cancel := context.WithTimeout(context.Background(), exitGrace)
		defer cancel()
		if _, connected := executor.Registration(); connected {
			_ = executor.Dismiss(ctx, "its session has ended") // on failure, Terminate stops it
			select {
			case <-process.Done():
			case <-ctx.Done():
			}
		}
		process.Terminate(exitGrace)
		executor.Revoke()
		_ = output.Close() // an unrelated process may have inherited the write end
		<-outputDone
		cancelMachine(nil)
	}}, nil
}

func (p *ControlPlane) getMachineURL() (string, error) {
	if p.options.BaseURL != "" {
		return p.options.BaseURL, nil
	}
	p.machines.mu.Lock()
	defer p.machines.mu.Unlock()
	return p.listenLocked()
}

// buildMachineEnv returns this process's environment with its credentials replaced by the machine's identity.
func buildMachineEnv(baseURL string, key secrets.Value) []string {
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return slices.ContainsFunc([]string{"BMA_BASE_URL=", "BMA_ENVIRONMENT_", "BMA_MACHINE_", "EXECUTORD_TOKEN"},
			func(prefix string) bool { return strings.HasPrefix(variable, prefix) })
	})
	return append(env, "BMA_BASE_URL="+baseURL, "BMA_ENVIRONMENT_ID="+EnvironmentID, "BMA_ENVIRONMENT_KEY="+key.Reveal())
}

// startShell runs command without a sandbox, and returns a pipe with its stdout and stderr. The
// command cannot outlive this process.
func startShell(ctx context.Context, command string, env []string) (*sandbox.Process, *os.File, error) {
	launcher, err := sandbox.New(ctx, sandbox.Options{Off: true})
	if err != nil {
		return nil, nil, err
	}
	output, pipeWriter, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	defer pipeWriter.Close()
	spec := sandbox.Spec{Path: "/bin/sh", Args: []string{"sh", "-c", command}, Env: env, Stdout: pipeWriter, Stderr: pipeWriter}
	process, err := launcher.Start(ctx, spec)
	if err != nil {
		_ = output.Close()
		return nil, nil, err
	}
	return process, output, nil
}

// relayOutput logs output until EOF, and returns its last outputTailBytes. key is masked in both.
func relayOutput(output io.Reader, key secrets.Value, log *zap.Logger) string {
	redactor, relay := secrets.NewRedactor(), &outputRelay{log: log}
	redactor.Add("BMA_ENVIRONMENT_KEY", key)
	maskingWriter := redactor.Writer(relay)
	_, _ = io.Copy(maskingWriter, output) // a closed pipe is treated as EOF
	_ = maskingWriter.Close()
	return strings.TrimSpace(strings.ToValidUTF8(string(relay.tail), ""))
}

type outputRelay struct {
	log  *zap.Logger
	tail []byte
}

func (r *outputRelay) Write(p []byte) (int, error) {
	r.log.Debug("machine command output", zap.ByteString("text", p))
	r.tail = append(r.tail, p...)
	r.tail = r.tail[max(0, len(r.tail)-outputTailBytes):]
	return len(p), nil
}
