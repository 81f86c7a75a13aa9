package secrets_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/executord/executord/secrets"
	"github.com/executord/executord/secrets/secretstest"
	"github.com/executord/executord/test/support/assert"
)

var resolver = secrets.NewResolver(nil)

// writeSecretFile writes text to a new file and returns a reference to the file, or to its variable KEY.
func writeSecretFile(t *testing.T, scheme, text string) secrets.Ref {
	ref := secrets.Ref{Scheme: scheme, Path: filepath.Join(t.TempDir(), "saved")}
	if scheme == "dotenv" {
		ref.Key = "KEY"
	}
	assert.NoError(t, os.WriteFile(ref.Path, []byte(text), 0o600))
	return ref
}

func TestEnvConforms(t *testing.T) {
	secretstest.Run(t, secretstest.Store{
		Provider: resolver,
		Ref:      func(record, key string) secrets.Ref { return secrets.Ref{Scheme: "env", Path: record + key} },
		Seed:     func(t *testing.T, ref secrets.Ref, text string) { t.Setenv(ref.Path, text) },
		ReadOnly: true,
	})
}

func TestFileConforms(t *testing.T) {
	dir := t.TempDir()
	secretstest.Run(t, secretstest.Store{
		Provider: resolver,
		Ref: func(record, key string) secrets.Ref {
			return secrets.Ref{Scheme: "file", Path: filepath.Join(dir, record+key)}
		},
		Seed: func(t *testing.T, ref secrets.Ref, text string) {
			if strings.HasSuffix(text, "\n") {
				text += "\n"
			}
			assert.NoError(t, os.WriteFile(ref.Path, []byte(text), 0o600))
		},
	})
}

func TestDotenvConforms(t *testing.T) {
	dir := t.TempDir()
	secretstest.Run(t, secretstest.Store{
		Provider: resolver,
		Ref: func(record, key string) secrets.Ref {
			return secrets.Ref{Scheme: "dotenv", Path: filepath.Join(dir, record), Key: key}
		},
		Seed: func(t *testing.T, ref secrets.Ref, text string) {
			quoted := strings.NewReplacer("$", `\$`, `\t `, "\t ").Replace(fmt.Sprintf("%q", text))
			assert.NoError(t, os.WriteFile(ref.Path, []byte(ref.Key+"="+quoted), 0o600))
		},
	})
}

func TestGetParsesCommonFileFormats(t *testing.T) {
	for _, c := range []struct{ scheme, text, expected string }{
		{"file", "token\n", "token"},
		{"file", "\ufefftoken\r\n\r\n", "token"},
		{"file", "token\n  \n\t", "token"},
		{"dotenv", "export\tKEY=value", "value"},
		{"file", "one\r\ntwo\r\n", "one\r\ntwo"},
		{"dotenv", "\ufeffKEY=value\r\nB=2\r\n", "value"},
		{"dotenv", "A=1\rKEY=value\r", "value"},
		{"dotenv", "# KEY=no\n\nset -a\n export  KEY = two words  # note", "two words"},
		{"dotenv", "KEY=pa$word$1#x==", "pa$word$1#x=="},
		{"dotenv", "KEY=#hash", "#hash"},
		{"dotenv", `KEY="a\nb \"c\" $d \${e} \q" # note`, "a\nb \"c\" $d ${e} \\q"},
		{"dotenv", `KEY='a\nb ${c} #d\'`, `a\nb ${c} #d\`},
		{"dotenv", "KEY=`it's`", "it's"},
		{"dotenv", "KEY=\"one\r\ntwo\"\r\n", "one\ntwo"},
		{"dotenv", "KEY=old\nKEY=new\nOTHER='\nKEY=inside\n'\nURL=${HOST}", "new"},
	} {
		if got, err := resolver.Get(t.Context(), writeSecretFile(t, c.scheme, c.text)); err != nil || got.Reveal() != c.expected {
			t.Errorf("%s %q = %q, %v; expected %q", c.scheme, c.text, got.Reveal(), err, c.expected)
		}
	}
}

func TestInvalidFileErrorsOmitFileContent(t *testing.T) {
	for _, c := range []struct{ scheme, text, expected string }{
		{"dotenv", "A=1\nKEY=\"hunter2\n", "line 2"},
		{"dotenv", "KEY='hunter2'x", "line 1"},
		{"dotenv", "KEY=hunter2${B}", "single quotes"},
		{"dotenv", "KEY= # hunter2", "empty"},
		{"dotenv", "\xff\xfeK\x00E\x00Y\x00hunter2", "UTF-8"},
		{"file", "\n", "empty"},
		{"file", strings.Repeat("hunter2", secrets.MaxSize/6), "128 KiB"},
		{"dotenv", strings.Repeat("hunter2\n", 1<<20), "4 MiB"},
	} {
		ref := writeSecretFile(t, c.scheme, c.text)
		_, err := resolver.Get(t.Context(), ref)
		text := fmt.Sprint(err)
		if !strings.Contains(text, c.expected) || !strings.Contains(text, ref.String()) || strings.Contains(text, "hunter2") {
			t.Errorf("%.40q: %v; expected %q", c.text, err, c.expected)
		}
	}
}

func TestNamedPipeIsRejectedWithoutBlocking(t *testing.T) {
	path := filepath.Join(t.TempDir(), "pipe")
	assert.NoError(t, syscall.Mkfifo(path, 0o600))
	if _, err := resolver.Get(t.Context(), secrets.Ref{Scheme: "file", Path: path}); !strings.Contains(fmt.Sprint(err), "regular file") {
		t.Error(err)
	}
}

func TestPutPreservesOtherContentModeAndSymlink(t *testing.T) {
	for before, after := range map[string]string{
		"\ufeff# top\r\nexport KEY = old # why\r\nB=$x\r\n": "\ufeff# top\r\nexport KEY = 'new' # why\r\nB=$x\r\n",
		"A=1\r\nB=2":          "A=1\r\nB=2\r\nKEY='new'\r\n",
		"KEY=\"a\nb\"\nB=2":   "KEY='new'\nB=2",
		"KEY= # fill me in\n": "KEY= 'new' # fill me in\n",
	} {
		ref := writeSecretFile(t, "dotenv", before)
		target := ref.Path
		ref.Path += ".link"
		assert.NoError(t, errors.Join(os.Chmod(target, 0o640), os.Symlink(target, ref.Path)))
		assert.NoError(t, resolver.Put(t.Context(), ref, secrets.NewValue("new")))
		got, _ := os.ReadFile(target)
		info, _ := os.Stat(target)
		entries, _ := os.ReadDir(filepath.Dir(target))
		if string(got) != after || info.Mode() != 0o640 || len(entries) != 2 {
			t.Errorf("%q became %q, mode %v, beside %v", before, got, info.Mode(), entries)
		}
	}
}

func TestPutCreatesPrivateFileInHomeDirectory(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	assert.NoError(t, resolver.Put(t.Context(), secrets.Ref{Scheme: "file", Path: "~/new/token"}, secrets.NewValue("v")))
	if info, err := os.Stat(filepath.Join(home, "new/token")); err != nil || info.Mode() != 0o600 {
		t.Error(info, err)
	}
}

func TestPutDoesNotModifyUnparsableFile(t *testing.T) {
	ref := writeSecretFile(t, "dotenv", "A='open")
	err := resolver.Put(t.Context(), ref, secrets.NewValue("v"))
	if got, _ := os.ReadFile(ref.Path); err == nil || string(got) != "A='open" {
		t.Errorf("%q, %v", got, err)
	}
}

func TestPutWaitsForDirectoryLock(t *testing.T) {
	ref := writeSecretFile(t, "file", "old")
	dir := assert.Must(os.Open(filepath.Dir(ref.Path)))
	defer dir.Close()
	assert.NoError(t, syscall.Flock(int(dir.Fd()), syscall.LOCK_EX))
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	assert.ErrorIs(t, resolver.Put(ctx, ref, secrets.NewValue("new")), context.DeadlineExceeded)
	assert.Equal(t, string(assert.Must(os.ReadFile(ref.Path))), "old")
	assert.NoError(t, syscall.Flock(int(dir.Fd()), syscall.LOCK_UN))
	assert.NoError(t, resolver.Put(t.Context(), ref, secrets.NewValue("new")))
}

func TestReadDotenv(t *testing.T) {
	got, err := secrets.ReadDotenv(writeSecretFile(t, "dotenv", "A=1\nB='$2'\nC=\n").Path)
	if err != nil || len(got) != 3 || got["A"].Reveal() != "1" || got["B"].Reveal() != "$2" {
		t.Error(got, err)
	}
}

func TestParseRef(t *testing.T) {
	for text, expected := range map[string]secrets.Ref{
		"env:TOKEN":                  {Scheme: "env", Path: "TOKEN"},
		"file:/a#b":                  {Scheme: "file", Path: "/a#b"},
		"dotenv:a#b/.env#KEY":        {Scheme: "dotenv", Path: "a#b/.env", Key: "KEY"},
		"aws:arn:aws:x:secret:n#key": {Scheme: "aws", Path: "arn:aws:x:secret:n", Key: "key"},
	} {
		if got, err := secrets.ParseRef(text); err != nil || got != expected || got.String() != text {
			t.Errorf("%s: %#v, %v", text, got, err)
		}
	}
	for _, text := range []string{
		"", "hunter2", "env:", "env:A=hunter2", "env: hunter2", "dotenv:hunter2",
		"vault:hunter2#", "https://u:hunter2@h", "file:\x1bhunter2",
	} {
		if _, err := secrets.ParseRef(text); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestUnknownSchemeErrorOmitsPath(t *testing.T) {
	ref, err := secrets.ParseRef("admin:hunter2")
	assert.NoError(t, err)
	if _, err = resolver.Get(t.Context(), ref); !errors.Is(err, secrets.ErrUnknownScheme) || strings.Contains(err.Error(), "hunter2") {
		t.Error(err)
	}
}
