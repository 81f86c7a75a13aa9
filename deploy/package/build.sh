#!/bin/sh
# Builds dist/linux_ARCH, laid out as /usr is, and from it a deb, an rpm and a tar. Run by `make package`.
set -eu
umask 022
: "${VERSION:?}" "${LDFLAGS:?}" "${ARCHS:?}"
rm -rf dist
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Naming a version keeps nfpm out of this module's graph.
command -v nfpm >/dev/null || GOBIN=$PWD/.tools/bin go install github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0

common=$work/common
share=$common/share
mkdir -p "$common/lib/systemd/system" "$common/lib/sysusers.d" "$share/doc/executord" "$share/man/man1" "$share/executord/apparmor" \
	"$share/bash-completion/completions" "$share/zsh/site-functions" "$share/fish/vendor_completions.d"
install -m 644 deploy/systemd/*.service "$common/lib/systemd/system"
install -m 644 deploy/systemd/executord.sysusers "$common/lib/sysusers.d/executord.conf"
install -m 644 deploy/package/executord.apparmor "$share/executord/apparmor/executord"
install -m 644 LICENSE docs/*.md docs/*.json "$share/doc/executord"
for name in executord executord-claude; do
	go build -tags manual -ldflags "$LDFLAGS" -o "$work/$name" "./cmd/$name"
	"$work/$name" man >"$share/man/man1/$name.1"
	"$work/$name" completion bash >"$share/bash-completion/completions/$name"
	"$work/$name" completion zsh >"$share/zsh/site-functions/_$name"
	"$work/$name" completion fish >"$share/fish/vendor_completions.d/$name.fish"
done
gzip -9n "$share"/man/man1/*

for ARCH in $ARCHS; do
	TREE=dist/linux_$ARCH
	export ARCH TREE VERSION
	GOOS=linux GOARCH=$ARCH go build -ldflags "$LDFLAGS" -o "$TREE/bin/" ./cmd/executord*
	cp -R "$common/." "$TREE"
	for format in deb rpm; do
		nfpm package --config deploy/package/nfpm.yaml --packager "$format" --target "dist/executord_${VERSION}_$ARCH.$format"
	done
	tar -C "$TREE" --owner=0 --group=0 --numeric-owner -czf "dist/executord_${VERSION}_$ARCH.tar.gz" bin lib share
done
cd dist
mkdir empty # the images' state directory
sha256sum executord_* >SHA256SUMS
