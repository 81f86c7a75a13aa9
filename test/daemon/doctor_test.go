package daemon

import (
	"encoding/json"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/executord/executord/executor/ops/doctor"
	"github.com/executord/executord/test/support/assert"
)

// startTLSProxy starts a TLS reverse proxy for the control plane, whose Date header is offset by skew.
// It returns the NAME=VALUE variables for the proxy's URL and CA file.
func (f fixture) startTLSProxy(skew time.Duration) (baseURLVar, caFileVar string) {
	target, err := url.Parse(f.plane.Server.URL)
	assert.NoError(f, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.ModifyResponse = func(r *http.Response) error {
		r.Header.Set("Date", time.Now().Add(skew).UTC().Format(http.TimeFormat))
		return nil
	}
	server := httptest.NewUnstartedServer(proxy)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	f.Cleanup(server.Close)
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return "BMA_BASE_URL=" + server.URL, "EXECUTORD_CA_FILE=" + f.writeFile("ca.pem", string(certificate))
}

func TestDoctorReportsOneFailedCheckWithRemedy(t *testing.T) {
	f := newFixture(t)
	d := f.startDaemon()
	d.waitForLog(`"connected"`)
	tlsURLVar, caFileVar := f.startTLSProxy(0)
	skewedURLVar, _ := f.startTLSProxy(time.Hour)
	writeSettings := func(name, text string) []string {
		return []string{"EXECUTORD_SETTINGS=" + f.writeFile(name, "sandbox: {mode: off}\n"+text)}
	}
	const reference = "secrets: {sec_aaaaaaaaaaaaaaaaaaaaaaaaaa: "
	abortingServer := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer abortingServer.Close()
	for _, c := range []struct {
		check        string
		variables    []string
		expectedText string // a substring of the detail or the remedy
		skippedCheck string
	}{
		{"state", []string{"BMA_HOME=" + f.writeFile("file", "") + "/state"}, "set BMA_HOME", ""},
		{"settings", writeSettings("typo", "limts: {}"), "limts", "plugins"},
		{"search_path", writeSettings("program", "servers: {notes: {command: not-installed}}"), "no program not-installed", ""},
		{"plugins", writeSettings("plugin", reference+"'absent:a#b'}"), "executord-secrets-absent", "secrets"},
		{"secrets", writeSettings("secret", reference+"'env:NOT_SET'}"), "NOT_SET", ""},
		{"identity", []string{"BMA_ENVIRONMENT_KEY="}, "BMA_ENVIRONMENT_KEY_FILE", "token"},
		{"proxy", []string{"BMA_BASE_URL=https://plane.test", "HTTPS_PROXY=http://user:" + environmentKey + "@" + f.reserveClosedPort()},
			"HTTPS_PROXY", "dns"},
		{"dns", []string{"BMA_BASE_URL=https://not..a.name"}, "check the name", "tcp"}, // an invalid name, so no query is sent
		{"tcp", []string{"BMA_BASE_URL=http://" + f.reserveClosedPort()}, "that the server is up", "tls"},
		{"tls", []string{tlsURLVar}, "--ca-file", "token"},
		{"http", []string{"BMA_BASE_URL=" + abortingServer.URL}, "scheme and port", "clock"},
		{"clock", []string{skewedURLVar, caFileVar}, "set-ntp", ""},
		{"token", []string{"BMA_ENVIRONMENT_KEY=wrong"}, "make a new key", ""},
	} {
		cmd := d.newCommand("doctor", "--json")
		cmd.Env = append(cmd.Env, c.variables...)
		stdout, _ := f.runCommand(cmd, 1)
		var report doctor.Report
		assert.NoError(f, json.Unmarshal([]byte(stdout), &report))
		failures := slices.DeleteFunc(slices.Clone(report.Checks), func(check doctor.Check) bool { return check.State != doctor.Fail })
		if report.OK || len(failures) != 1 || failures[0].Name != c.check || failures[0].Remedy == "" {
			t.Errorf("expected only %s to fail, with a remedy: %s", c.check, stdout)
			continue
		}
		assert.Contains(t, failures[0].Detail+failures[0].Remedy, c.expectedText)
		if c.skippedCheck != "" {
			assert.Contains(t, stdout, `{"name":"`+c.skippedCheck+`","state":"skip","detail":"needs `+c.check+`"}`)
		}
	}
}

func TestDoctorHasNoSideEffects(t *testing.T) {
	f := newFixture(t)
	d := f.startDaemon()
	d.waitForLog(`"connected"`)
	tlsURLVar, caFileVar := f.startTLSProxy(0)
	cmd := d.newCommand("doctor")
	cmd.Env = append(cmd.Env, tlsURLVar, caFileVar, "BMA_HOME="+f.dir+"/unmade")
	report, _ := f.runCommand(cmd, 0)
	assert.Contains(t, strings.Join(strings.Fields(report), " "),
		"pass tls issued by", "pass clock", "pass token issued to "+f.executor.ID(), "sandbox.mode is off")
	if _, err := os.Stat(f.dir + "/unmade"); err == nil {
		t.Error("doctor created the state directory")
	}
	if connection := d.waitForStatus().Connection; !connection.Connected || connection.Connections != 1 {
		t.Errorf("doctor interrupted the daemon's connection: %+v", connection)
	}
}
