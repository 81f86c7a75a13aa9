package sandbox

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestInterpreter(t *testing.T) {
	dir := t.TempDir()
	for content, expected := range map[string]string{
		"#!/bin/sh\necho":              "/bin/sh",
		"#! \t/usr/bin/env node --x\n": "/usr/bin/env",
		"#!/bin/sh":                    "/bin/sh",
		"#!/bin/sh\r\n":                "/bin/sh\r",
		"#!/bin/sh\x00x\n":             "/bin/sh",
		"#!\n/bin/sh":                  "",
		"\ufeff#!/bin/sh\n":            "",
		"\x7fELF":                      "",
		"":                             "",
	} {
		if err := os.WriteFile(dir+"/file", []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := Interpreter(dir + "/file"); got != expected {
			t.Errorf("%q: got %q, expected %q", content, got, expected)
		}
	}
	if err := syscall.Mkfifo(filepath.Join(dir, "fifo"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{dir, dir + "/fifo", dir + "/missing"} {
		if got := Interpreter(path); got != "" {
			t.Errorf("%s: got %q", path, got)
		}
	}
}

func FuzzInterpreter(f *testing.F) {
	f.Add([]byte("#! /bin/sh -e\r\n"))
	f.Add([]byte("#!" + strings.Repeat("/a", 200)))
	f.Fuzz(func(t *testing.T, content []byte) {
		got := readInterpreter(bytes.NewReader(content))
		if got == "" {
			return
		}
		line, _, _ := bytes.Cut(content, []byte("\n"))
		if !bytes.HasPrefix(line, []byte("#!")) || !bytes.Contains(line, []byte(got)) || strings.ContainsAny(got, " \t\x00") || len(got) > 254 {
			t.Errorf("%q gave %q", content, got)
		}
	})
}
