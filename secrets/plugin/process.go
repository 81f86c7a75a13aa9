package plugin

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/rpc"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	goplugin "github.com/hashicorp/go-plugin"
	"go.uber.org/zap"

	"github.com/executord/executord/secrets"
)

const (
	startTimeout = 20 * time.Second
	// A socket's whole path must fit in 104 bytes.
	maxTempDirLength = 50
)

// process is one execution of a plugin binary.
type process struct {
	ctx  context.Context // cancelling it kills the plugin's process group
	kill context.CancelFunc

	output *outputLogger
	// go-plugin has three streams: stderr before the handshake and from the
	// runtime, then the plugin's os.Stdout and os.Stderr over the connection.
	streams [3]io.WriteCloser

	runner       *commandRunner
	livenessPipe *os.File // the write end of the plugin's livenessFD
	rpc          *rpc.Client
	stopOnce     sync.Once
}

func newProcess(managerCtx context.Context, redactor *secrets.Redactor, log *zap.Logger) *process {
	p := &process{output: &outputLogger{log: log}}
	p.ctx, p.kill = context.WithCancel(managerCtx)
	for i := range p.streams {
		p.streams[i] = redactor.Writer(p.output)
	}
	return p
}

// start launches the plugin and connects to it, or fails when ctx is done. Call stop afterwards, even on error.
func (p *process) start(ctx context.Context, config Config) error {
	defer context.AfterFunc(ctx, p.kill)()
	if err := verifyChecksum(config); err != nil {
		return err
	}
	// One connection carries everything, so the socket is removed once it is established.
	socketDir, err := makeSocketDir()
	if err != nil {
		return err
	}
	defer os.RemoveAll(socketDir)
	readEnd, writeEnd, err := os.Pipe()
	if err != nil {
		return err
	}
	defer readEnd.Close()
	p.livenessPipe = writeEnd
	p.runner = newCommandRunner(newCommand(p.ctx, config, socketDir, readEnd))
	client := goplugin.NewClient(&goplugin.ClientConfig{
		HandshakeConfig:  handshake,
		Plugins:          goplugin.PluginSet{pluginName: rpcPlugin{}},
		RunnerFunc:       p.runner.configure,
		UnixSocketConfig: &goplugin.UnixSocketConfig{TempDir: socketDir},
		SkipHostEnv:      true,
		AutoMTLS:         true,
		StartTimeout:     startTimeout,
		Logger:           hclog.NewNullLogger(),
		Stderr:           p.streams[0],
		SyncStdout:       p.streams[1],
		SyncStderr:       p.streams[2],
	})
	return p.connect(client)
}

func (p *process) connect(client *goplugin.Client) error {
	protocol, err := client.Client()
	if err != nil {
		// The lines after the first are go-plugin's generic troubleshooting hints.
		cause, _, _ := strings.Cut(err.Error(), "\n")
		if strings.TrimSpace(cause) == "Unrecognized remote plugin message:" {
			cause = "the plugin exited before the handshake"
		}
		return errors.New(cause)
	}
	rpcClient, err := protocol.Dispense(pluginName)
	if err != nil {
		return err
	}
	p.rpc = rpcClient.(*rpc.Client)
	return nil
}

func newCommand(ctx context.Context, config Config, socketDir string, livenessPipe *os.File) *exec.Cmd {
	cmd := exec.CommandContext(ctx, config.Path)
	cmd.Env = []string{goplugin.EnvUnixSocketDir + "=" + socketDir}
	for name, value := range config.Env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	cmd.ExtraFiles = []*os.File{livenessPipe}
	// A separate session keeps terminal signals from reaching the plugin while the daemon drains.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd
}

// verifyChecksum checks the file config.Path against config.SHA256, if that is set.
func verifyChecksum(config Config) error {
	if config.SHA256 == "" {
		return nil
	}
	checksum, err := hex.DecodeString(config.SHA256)
	if err != nil || len(checksum) != sha256.Size {
		return errors.New("the plugin's sha256 in the settings must be 64 hex digits, as sha256sum prints")
	}
	secureConfig := goplugin.SecureConfig{Checksum: checksum, Hash: sha256.New()}
	ok, err := secureConfig.Check(config.Path)
	if err != nil {
		return fmt.Errorf("verify the plugin's checksum: %w", err)
	}
	if !ok {
		return errors.New("the plugin's SHA-256 is not the pinned one: reinstall it, or after an upgrade put the new sha256 in the settings")
	}
	return nil
}

func makeSocketDir() (string, error) {
	parent := os.TempDir()
	if len(parent) > maxTempDirLength {
		parent = "/tmp"
	}
	return os.MkdirTemp(parent, "executord-")
}

func (p *process) call(ctx context.Context, req request) (*response, error) {
	res := new(response)
	done := make(chan error, 1)
	// Sending can also block. The goroutine returns when the response arrives or the process exits.
	go func() { done <- p.rpc.Call("Plugin.Call", req, res) }()
	select {
	case err := <-done:
		return res, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// stop kills the plugin's process group, waits for the plugin to exit, and returns a description
// of the exit. A plugin is stateless, so it needs no graceful shutdown.
func (p *process) stop() string {
	p.stopOnce.Do(func() {
		p.kill()
		if p.runner != nil {
			// The connection closes when the process exits. The client's Kill or Close would write to it, and
			// go-plugin's multiplexer prints a failed write directly to stderr.
			p.runner.waitForExit()
			p.livenessPipe.Close()
		}
		for _, stream := range p.streams {
			stream.Close()
		}
	})
	if p.runner == nil || p.runner.cmd.ProcessState == nil {
		return ""
	}
	return fmt.Sprintf("(%s) %s", p.runner.cmd.ProcessState, p.output.summarizeOutput())
}
