#!/bin/sh
# make-root.sh DIR makes, once, the throwaway Debian roots that the deployment suites run in, so that
# nothing is installed on this machine: DIR/root has podman and systemd-nspawn, and DIR/root/guest is
# the system that gets the package. DEBIAN_MIRROR chooses a mirror.
set -eu
dir=$1
[ ! -e "$dir/complete" ] || exit 0
command -v debootstrap >/dev/null || { echo "install debootstrap, which makes the throwaway roots" >&2; exit 1; }
rm -rf --one-file-system "$dir"
mkdir -p "$dir"

# Whatever a package's scripts mount or start ends with these namespaces.
contained() { unshare --mount --pid --fork --mount-proc "$@"; }
add() {
	root=$1
	shift
	unshare --mount --pid --fork --mount-proc="$root/proc" chroot "$root" env DEBIAN_FRONTEND=noninteractive \
		sh -c 'apt-get update -qq && apt-get install -qq -y --no-install-recommends "$@" && apt-get clean' sh "$@"
}

contained debootstrap --variant=minbase --include=systemd,dbus,procps,ca-certificates bookworm "$dir/guest" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"}
cp /etc/hosts "$dir/guest/etc/"
add "$dir/guest" nodejs
cp -a "$dir/guest" "$dir/root"
mv "$dir/guest" "$dir/root/guest"
printf '#!/bin/sh\nexit 101\n' >"$dir/root/usr/sbin/policy-rc.d"
chmod +x "$dir/root/usr/sbin/policy-rc.d"
add "$dir/root" podman buildah crun systemd-container rpm groff-base
touch "$dir/complete"
