//go:build linux

// Command floor is a minimal bridge, the benchmarks' baseline: it starts servers, dials a WebSocket for each,
// and copies frames to lines and back, with no parsing, supervision or sandbox.
//
//	floor [-batched] [-servers N] URL COMMAND
package main

import (
	"bufio"
	"bytes"
	"context"
	"flag"
	"io"
	"log"
	"os"
	"os/exec"

	"github.com/coder/websocket"
	"golang.org/x/sys/unix"

	"github.com/executord/executord/proto"
	"github.com/executord/executord/proto/channel"
)

const messageLimit = 16 << 20

func main() {
	batched := flag.Bool("batched", false, "batch writes, and use a 1 MiB pipe")
	servers := flag.Int("servers", 1, "how many servers to start")
	flag.Parse()
	for range *servers {
		server := exec.Command(flag.Arg(1))
		stdin, stdout := must(server.StdinPipe()), must(server.StdoutPipe())
		exitOnError(server.Start())
		if *batched {
			bridgeBatched(flag.Arg(0), stdin, stdout.(*os.File))
		} else {
			bridgeUnbatched(flag.Arg(0), stdin, stdout)
		}
	}
	select {}
}

func bridgeUnbatched(url string, stdin io.Writer, stdout io.Reader) {
	ctx := context.Background()
	ws, _, err := websocket.Dial(ctx, url, &websocket.DialOptions{Subprotocols: []string{proto.V11}})
	exitOnError(err)
	ws.SetReadLimit(messageLimit)
	go func() {
		for line := new(bytes.Buffer); ; line.Reset() {
			_, frame, err := ws.Reader(ctx)
			exitOnError(err)
			must(line.ReadFrom(frame))
			must(stdin.Write(append(line.Bytes(), '\n')))
		}
	}()
	go func() {
		lines := bufio.NewScanner(stdout)
		for lines.Buffer(nil, messageLimit); lines.Scan(); {
			exitOnError(ws.Write(ctx, websocket.MessageText, lines.Bytes()))
		}
	}()
}

func bridgeBatched(url string, stdin io.WriteCloser, stdout *os.File) {
	exitOnError(must(stdout.SyscallConn()).Control(func(fd uintptr) { _, _ = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, 1<<20) }))
	endpoint := func(context.Context) (string, string, error) { return url, "", nil }
	dialer := channel.NewSocketDialer(channel.DialConfig{Endpoint: endpoint, Limit: messageLimit})
	socket := must(dialer.Open(context.Background(), channel.Target{}))
	stdio := channel.NewLineConn(stdout, stdin, messageLimit)
	relay := func(from, to channel.Conn) {
		for flush := func() { exitOnError(to.Flush()) }; ; {
			exitOnError(to.Write(must(from.Read(flush))))
		}
	}
	go relay(socket, stdio)
	go relay(stdio, socket)
}

func must[T any](value T, err error) T {
	exitOnError(err)
	return value
}

func exitOnError(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
