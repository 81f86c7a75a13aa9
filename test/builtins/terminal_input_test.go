package builtins

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"

	"github.com/executord/executord/proto"
	"github.com/executord/executord/test/support/assert"
)

func TestUnreadTerminalInputOutlivesAttachment(t *testing.T) {
	t.Parallel()
	f := newFixture(t, options{sessionTerminals: true})
	input := strings.Repeat("0123456789", 10_000)
	// The program reads no input until the file start exists, and prints a marker when it is resized.
	script := `stty raw -echo; trap 'printf resized' WINCH; printf ready; until [ -e start ]; do sleep 0.05; done; head -c 100000 | sha256sum`
	term, err := f.session.OpenTerminal(f.ctx, proto.TerminalOpenParams{Argv: []string{"sh", "-c", script}})
	assert.NoError(f, err)
	stream := f.attachTerminal(term, 0)
	f.sendAndExpect(stream, "", "ready")
	f.sendAndExpect(stream, input, "")
	assert.NoError(f, stream.Resize(50, 50))
	f.sendAndExpect(stream, "", "resized") // the executor has read the frames that precede the resize
	offset, _ := stream.Offset()
	assert.NoError(f, stream.Close())

	stream = f.attachTerminal(term, offset)
	f.runTool(newBashCall("touch start"))
	f.sendAndExpect(stream, "", fmt.Sprintf("%x", sha256.Sum256([]byte(input))))
}
