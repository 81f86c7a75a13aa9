package aws_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/executord/executord/secrets"
	"github.com/executord/executord/secrets/plugin"
	"github.com/executord/executord/secrets/secretstest"
	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/testkit"
)

// fakeSecretsManager serves the Secrets Manager API on loopback. Provider is the real plugin, configured to use it.
type fakeSecretsManager struct {
	secrets.Provider
	credentialsPath string // the shared credentials file

	mu            sync.Mutex
	accessKey     string            // the only key that is accepted
	secretsByID   map[string]string // by id
	authorization string            // the last request's Authorization header
}

func startFake(t *testing.T, extraEnv map[string]string) *fakeSecretsManager {
	home := t.TempDir()
	f := &fakeSecretsManager{secretsByID: map[string]string{}, credentialsPath: filepath.Join(home, "credentials")}
	f.rotateAccessKey(t, "AKIAFIRST")
	server := httptest.NewServer(f)
	t.Cleanup(server.Close)
	path := testkit.Binary(t, "./cmd/executord-secrets-aws")
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	env := map[string]string{
		"HOME": home, "AWS_EC2_METADATA_DISABLED": "true", "AWS_ENDPOINT_URL": server.URL,
		"AWS_REGION": "eu-west-1", "AWS_SHARED_CREDENTIALS_FILE": f.credentialsPath,
	}
	maps.Copy(env, extraEnv)
	manager := plugin.NewManager(plugin.Options{Plugins: map[string]plugin.Config{"aws": {Path: path, Env: env}}})
	t.Cleanup(func() { manager.Close() })
	f.Provider = secrets.NewResolver(manager.Provider)
	return f
}

func (f *fakeSecretsManager) rotateAccessKey(t *testing.T, key string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.accessKey = key
	content := "[default]\naws_access_key_id=" + key + "\naws_secret_access_key=unchecked\n"
	assert.NoError(t, os.WriteFile(f.credentialsPath, []byte(content), 0o600))
}

func (f *fakeSecretsManager) setSecret(id, text string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.secretsByID[id] = text
}

func (f *fakeSecretsManager) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var in struct{ SecretID, Name, SecretString string }
	err := json.NewDecoder(r.Body).Decode(&in)
	id, action := cmp.Or(in.SecretID, in.Name), strings.TrimPrefix(r.Header.Get("X-Amz-Target"), "secretsmanager.")
	text, exists := f.secretsByID[id]
	f.authorization = r.Header.Get("Authorization")
	w.Header().Set("Content-Type", "application/x-amz-json-1.1")
	out := map[string]any{"Name": id}
	setError := func(code, message string) {
		w.WriteHeader(http.StatusBadRequest)
		out = map[string]any{"__type": code, "Message": message}
	}
	switch {
	case !strings.Contains(f.authorization, "Credential="+f.accessKey+"/"):
		setError("ExpiredTokenException", "The security token included in the request is expired")
	case err != nil || len(in.SecretString) > 64<<10:
		setError("ValidationException", "Value '"+in.SecretString+"' failed to satisfy constraint")
	case id == "forbidden":
		setError("AccessDeniedException", "not authorized to perform "+action)
	case id == "busy":
		setError("LimitExceededException", "too many versions")
	case id == "binary":
		out["SecretBinary"] = []byte("stored as bytes")
	case action == "CreateSecret" && exists:
		setError("ResourceExistsException", "exists")
	case action != "CreateSecret" && !exists:
		setError("ResourceNotFoundException", "no such secret")
	case action == "GetSecretValue":
		out["SecretString"] = text
	default:
		f.secretsByID[id] = in.SecretString
	}
	_ = json.NewEncoder(w).Encode(out)
}

// assertGet checks that Get returns expected, or an error that contains expected.
func (f *fakeSecretsManager) assertGet(t *testing.T, id, key, expected string) {
	t.Helper()
	got, err := f.Get(testkit.Context(t), secrets.Ref{Scheme: "aws", Path: id, Key: key})
	if err == nil && got.Reveal() != expected ||
		err != nil && (!strings.Contains(err.Error(), expected) || strings.Contains(err.Error(), "hunter2")) {
		t.Errorf("aws:%s#%s = %q, %v; expected %q", id, key, got.Reveal(), err, expected)
	}
}

func TestWholeSecretsConform(t *testing.T) {
	f := startFake(t, nil)
	secretstest.Run(t, secretstest.Store{
		Provider: f,
		Ref:      func(record, key string) secrets.Ref { return secrets.Ref{Scheme: "aws", Path: record + "/" + key} },
		Seed:     func(_ *testing.T, ref secrets.Ref, text string) { f.setSecret(ref.Path, text) },
	})
}

func TestJSONMembersConform(t *testing.T) {
	f := startFake(t, nil)
	secretstest.Run(t, secretstest.Store{
		Provider: f,
		Ref:      func(record, key string) secrets.Ref { return secrets.Ref{Scheme: "aws", Path: record, Key: key} },
		Seed: func(_ *testing.T, ref secrets.Ref, text string) {
			object, _ := json.Marshal(map[string]string{ref.Key: text})
			f.setSecret(ref.Path, string(object))
		},
	})
}

func TestValueTypesAndAPIErrors(t *testing.T) {
	f := startFake(t, nil)
	f.setSecret("db", `{"id":12345678901234567890,"password":"hunter2"}`)
	f.setSecret("plain", "hunter2")
	putSecret := func(id, text string) error {
		return f.Put(t.Context(), secrets.Ref{Scheme: "aws", Path: id, Key: "new"}, secrets.NewValue(text))
	}
	if err := putSecret("db", "value"); err != nil {
		t.Error(err)
	}
	if err := putSecret("plain", "value"); err == nil {
		t.Error("a plain secret was overwritten with an object")
	}
	if text := fmt.Sprint(putSecret("db", strings.Repeat("x", 65<<10))); !strings.Contains(text, "64 KiB") || strings.Contains(text, "hunter2") {
		t.Error(text)
	}
	noRetry := startFake(t, map[string]string{"AWS_MAX_ATTEMPTS": "1"})
	err := noRetry.Put(t.Context(), secrets.Ref{Scheme: "aws", Path: "busy"}, secrets.NewValue("v"))
	assert.ErrorContains(t, err, "10 minutes")
	f.assertGet(t, "db", "id", "12345678901234567890")
	f.assertGet(t, "plain", "password", "not a JSON object")
	f.assertGet(t, "binary", "", "stored as bytes")
	f.assertGet(t, "forbidden", "", "AccessDeniedException: not authorized")
}

func TestRenewedCredentialsAreUsedImmediately(t *testing.T) {
	f := startFake(t, nil)
	f.setSecret("name", "the value")
	f.assertGet(t, "name", "", "the value")
	f.rotateAccessKey(t, "AKIASECOND")
	f.assertGet(t, "name", "", "the value")
}

func TestRegionIsParsedFromARN(t *testing.T) {
	const id = "arn:aws:secretsmanager:ap-south-1:123456789012:secret:name-AbCdEf"
	f := startFake(t, map[string]string{"AWS_REGION": ""})
	f.setSecret(id, "the value")
	f.assertGet(t, "name", "", "set AWS_REGION")
	f.assertGet(t, id, "", "the value")
	f.mu.Lock()
	defer f.mu.Unlock()
	if !strings.Contains(f.authorization, "/ap-south-1/secretsmanager/") {
		t.Error(f.authorization)
	}
}

func TestMissingCredentialsErrorIncludesHint(t *testing.T) {
	startFake(t, map[string]string{"AWS_SHARED_CREDENTIALS_FILE": ""}).assertGet(t, "name", "", "check the AWS credentials")
}
