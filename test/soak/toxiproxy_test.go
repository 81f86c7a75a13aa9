//go:build soak

package soak

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/executord/executord/test/bench/measure"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/testkit"
)

// toxiproxy is a toxiproxy server with one proxy.
type toxiproxy struct {
	t      testing.TB
	apiURL string
	Listen string `json:"listen"`
}

func startToxiproxy(t testing.TB, upstream string) *toxiproxy {
	address, port := findFreeAddress(t)
	measure.Start(t, exec.Command(testkit.Tool(t, "toxiproxy-server"), "-host", "127.0.0.1", "-port", port))
	waitForListener(t, address)
	p := &toxiproxy{t: t, apiURL: "http://" + address}
	body := fmt.Sprintf(`{"name":"plane","listen":"127.0.0.1:0","upstream":%q}`, upstream)
	assert.NoError(t, json.Unmarshal(p.callAPI(http.MethodPost, "/proxies", body), p))
	return p
}

func (p *toxiproxy) callAPI(method, path, body string) []byte {
	request, err := http.NewRequestWithContext(p.t.Context(), method, p.apiURL+path, strings.NewReader(body))
	assert.NoError(p.t, err)
	response, err := http.DefaultClient.Do(request)
	assert.NoError(p.t, err)
	defer response.Body.Close()
	responseBody, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode >= 300 {
		p.t.Fatalf("toxiproxy refused %s %s: %s %s (%v)", method, path, response.Status, responseBody, err)
	}
	return responseBody
}

// toxic is toxiproxy's term for a fault. toxicity is the fraction of connections that it affects.
type toxic struct {
	kind, attributes string
	toxicity         float64
}

// addToxic applies x in the given directions, "upstream" or "downstream", until remove is called.
func (p *toxiproxy) addToxic(x toxic, directions ...string) (remove func()) {
	for _, direction := range directions {
		p.callAPI(http.MethodPost, "/proxies/plane/toxics",
			fmt.Sprintf(`{"name":%q,"stream":%[1]q,"type":%q,"toxicity":%g,"attributes":{%s}}`, direction, x.kind, x.toxicity, x.attributes))
	}
	return func() {
		for _, direction := range directions {
			p.callAPI(http.MethodDelete, "/proxies/plane/toxics/"+direction, "")
		}
	}
}

func (p *toxiproxy) addToxicFor(d time.Duration, x toxic, directions ...string) {
	defer p.addToxic(x, directions...)()
	time.Sleep(d)
}
