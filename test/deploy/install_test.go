//go:build deploy

package deploy

import (
	"debug/buildinfo"
	"debug/elf"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/hostkit"
	"github.com/executord/executord/test/support/testkit"
)

var programs = []string{"executord", "executord-claude", "executord-secrets-aws", "executord-secrets-vault"}

// checkInstallation checks that the executord in bin runs a server in the sandbox, outside the checkout.
func checkInstallation(t *testing.T, bin string) {
	dir := hostkit.NewDir(t)
	hostkit.WriteFile(t, dir+"/mcp.json", `{"mcpServers": {"notes": {"command": "./notes", "args": ["."], "env": {"NOTES_TOKEN": "t"}}}}`)
	hostkit.WriteFile(t, dir+"/settings.yaml", "plugins: {vault: {}, aws: {}}")
	output := runScript(t, `cd "$1"; cp "$2" notes; run() { env -i PATH="$bin" HOME="$home" "$@"; }; bin=$3 home=$4
		run executord call --config mcp.json mcp__notes__whoami; run executord doctor --settings settings.yaml; run executord-claude version`,
		dir, testkit.Binary(t, "./examples/notes"), bin, t.TempDir())
	assert.Contains(t, output, "token sha256", "pass  plugins     aws, vault", "executord-claude ")
}

func TestGoInstallFromGitURL(t *testing.T) {
	t.Parallel()
	dir := hostkit.NewDir(t)
	// The repository is a commit of the working tree. Dependencies come from the module cache when possible.
	runScript(t, `cd "$1"; git ls-files -z --cached --others --exclude-standard |
			tar --null -T - --ignore-failed-read -c | tar -x --one-top-level="$2/repository"
		cd "$2/repository"; git init -q -b main; git add -A; git -c user.name=test -c user.email=test@example.com commit -qm test; cd ..
		export GOPROXY="file://$(go env GOMODCACHE)/cache/download,$(go env GOPROXY)" GOSUMDB=off GOFLAGS='-trimpath -modcacherw'
		export GOMODCACHE=$2/modules GOBIN=$2/bin GOPRIVATE=github.com/executord GIT_ALLOW_PROTOCOL=file
		export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="url.file://$2/repository.insteadOf" GIT_CONFIG_VALUE_0=https://github.com/executord/executord
		go install github.com/executord/executord/cmd/...@main`, testkit.Root(t), dir)
	expectOutput(t, strings.Join(programs, "\n"), `ls "$1/bin"`, dir)
	checkInstallation(t, dir+"/bin")
}

func TestArchives(t *testing.T) {
	t.Parallel()
	runScript(t, `cd "$1"; sha256sum --check SHA256SUMS`, getDistDir(t))
	archives, _ := filepath.Glob(getDistDir(t) + "/*.tar.gz")
	ranNativeArchive := false
	for _, archive := range archives {
		stem, dir := strings.TrimSuffix(archive, ".tar.gz"), hostkit.NewDir(t)
		arch := stem[strings.LastIndex(stem, "_")+1:]
		runScript(t, `cd "$1"; mkdir tar; tar -C tar -xf "$2.tar.gz"; dpkg-deb -x "$2.deb" deb; diff -r tar deb/usr`, dir, stem)
		expectOutput(t, arch, `dpkg-deb -f "$1.deb" Architecture`, stem)
		for _, program := range programs {
			checkProgram(t, filepath.Join(dir, "tar", "bin", program), arch)
		}
		for name, flag := range map[string]string{"executord": "idle-exit", "executord-claude": "max-sessions"} {
			assert.Contains(t, runScript(t, `zcat "$1/tar/share/man/man1/$2.1.gz" | tr -d '\\'`, dir, name), ".TH "+name+" 1", flag)
			runScript(t, `cd "$1/tar/share"; grep -q "$2" bash-completion/completions/"$2"
				test -s "zsh/site-functions/_$2" -a -s "fish/vendor_completions.d/$2.fish"`, dir, name)
		}
		if arch == runtime.GOARCH {
			ranNativeArchive = true
			checkInstallation(t, dir+"/tar/bin")
		}
	}
	if !ranNativeArchive {
		t.Fatalf("no archive for %s among %q", runtime.GOARCH, archives)
	}
}

func checkProgram(t *testing.T, path, arch string) {
	file, err := elf.Open(path)
	assert.NoError(t, err)
	defer file.Close()
	expected := map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[arch]
	if file.Machine != expected || file.Section(".interp") != nil {
		t.Errorf("%s is not a static program for %s", path, arch)
	}
	info, err := buildinfo.ReadFile(path)
	assert.NoError(t, err)
	for _, module := range info.Deps {
		if strings.Contains(module.Path, "cli-docs") || strings.Contains(module.Path, "prometheus") {
			t.Errorf("%s links %s", path, module.Path)
		}
	}
}

// The root filesystem is Debian's, so this tests the rpm's files and scripts, not a Red Hat system.
func TestRPM(t *testing.T) {
	if !isInDebianRoot() {
		runInDebianRoot(t, `/payload/tests -test.v -test.run "^$1$"`)
		return
	}
	runScript(t, "rpm --install --force-debian --nodeps /payload/dist/*.rpm")
	runScript(t, `id executord; id executord-claude; cd /payload/dist/linux_*
		find . -type f -exec cmp {} /usr/{} ';' -o -type f -print | diff - /dev/null`)
	expectOutput(t, "700 600", "echo $(stat -c %a /etc/executord/credentials /etc/executord/executord.env)")
	assert.Contains(t, runScript(t, "zcat /usr/share/man/man1/executord.1.gz | groff -man -Tascii -P-cbou"), "--health-listen")
	expectOutput(t, "doctor", `source /usr/share/bash-completion/completions/executord; executord --generate-shell-completion | grep -o ^doctor`)
	runScript(t, "rpm --erase --force-debian executord")
	if _, err := os.Stat("/usr/bin/executord"); err == nil {
		t.Fatal("/usr/bin/executord exists after its package was erased")
	}
}

// A stub stands for apparmor_parser, so this tests the package's scripts and not the profile.
func TestAppArmorProfileIsInstalledOnlyIfItParses(t *testing.T) {
	if !isInDebianRoot() {
		runInDebianRoot(t, `/payload/tests -test.v -test.run "^$1$"`)
		return
	}
	const installScript = `mkdir -p /etc/apparmor.d; rm -f /parser.log; ln -sf true /usr/bin/aa-enabled
		printf '#!/bin/sh\necho "$1" >>/parser.log; exit %s\n' "$1" | install /dev/stdin /usr/sbin/apparmor_parser
		dpkg -i /payload/dist/*.deb >/dev/null; cat /parser.log; find /etc/apparmor.d -name executord`
	assert.Equal(t, runScript(t, "{ "+installScript+"; } 2>/dev/null", "1"), "--skip-kernel-load")
	expectOutput(t, "--skip-kernel-load\n--replace\n/etc/apparmor.d/executord", installScript, "0")
	expectOutput(t, "--remove", "dpkg --remove executord >/dev/null; tail -1 /parser.log; find /etc/apparmor.d -name executord")
}
