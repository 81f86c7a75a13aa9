package debug_test

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/debugkit"
	"github.com/executord/executord/test/support/hostkit"
	"github.com/executord/executord/test/support/oauthserver"
	"github.com/executord/executord/test/support/testkit"
)

func TestLoginWithFlagsRestoresRunningSession(t *testing.T) {
	p := newProject(t)
	wiki := oauthserver.New(t, newMCPHandler("search"))
	p.Write("mcp: {wiki: {url: '" + wiki.MCPURL + "', auth: {type: oauth, secret_id: sec_bbbbbbbbbbbbbbbbbbbbbbbbbb}}}")
	p.WriteSettings("secrets: {sec_bbbbbbbbbbbbbbbbbbbbbbbbbb: 'file:" + filepath.Join(hostkit.NewDir(t), "wiki.json") + "'}")
	d := debugkit.Run(t, p.Debug("--approve-all"))
	assert.Contains(t, d.Get(sessionPath+"/tools").Get("notices"), "executord login wiki")

	listener := assert.Must(net.Listen("tcp", "127.0.0.1:0"))
	port := strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
	args := []string{"login", "--config", p.Config, "wiki", "--client-id", oauthserver.ClientID, "--scope", "pages:read", "--scope", "pages:write", "--port", port}
	errorOutput, _ := p.Command(args...).CombinedOutput()
	assert.Contains(t, string(errorOutput), port, "already in use")

	login := p.Command(args...)
	terminalOutput := bufio.NewReader(assert.Must(login.StderrPipe()))
	assert.NoError(t, listener.Close())
	assert.NoError(t, login.Start())
	var address string
	for !strings.HasPrefix(address, "http://") {
		address = strings.TrimSpace(assert.Must(terminalOutput.ReadString('\n')))
	}
	authQuery := assert.Must(url.Parse(address)).Query()
	assert.Equal(t, authQuery.Get("client_id"), oauthserver.ClientID)
	assert.Equal(t, authQuery.Get("redirect_uri"), "http://127.0.0.1:"+port+"/callback")
	assert.Equal(t, len(strings.Fields(authQuery.Get("scope"))), 2)
	assert.Contains(t, authQuery.Get("scope"), "pages:read", "pages:write")
	page, err := http.Get(address) // as a browser on this machine
	assert.NoError(t, err)
	defer page.Body.Close()
	assert.Contains(t, string(assert.Must(io.ReadAll(page.Body))), "You can close this page")
	assert.Must(io.ReadAll(terminalOutput))
	assert.NoError(t, login.Wait())

	testkit.WaitUntil(t, "the tools", func() bool { return listToolNames(d) == "mcp__wiki__search" })
	assert.Equal(t, d.Call("default", "mcp__wiki__search", "{}"), "search")
}
