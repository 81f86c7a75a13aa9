#!/bin/bash
# run-in-root.sh ROOT PAYLOAD NPM COMMAND... runs COMMAND in a temporary copy of ROOT, with a new cgroup, PID
# namespace and loopback-only network. PAYLOAD is mounted at /payload and NPM at /npm, read-only.
# Changes are written to a tmpfs overlay, which is discarded when COMMAND exits.
set -euo pipefail
if [[ $$ != 1 ]]; then
  group=$(findmnt -n -t cgroup2 -o TARGET | head -1)/executord-deploy.$$
  mkdir "$group"
  trap 'echo 1 >"$group/cgroup.kill"; until find "$group" -depth -type d -delete 2>/dev/null; do sleep 0.1; done' EXIT
  trap 'exit 143' TERM INT
  (echo "$BASHPID" >"$group/cgroup.procs" && exec unshare --mount --pid --net --ipc --uts --cgroup --fork --kill-child "$0" "$@") &
  wait $!
  exit
fi

lower=$1 payload=$2 npm=$3
shift 3
ip link set lo up
scratch=$payload/scratch
mount -t tmpfs scratch "$scratch"
mkdir "$scratch"/{upper,work,root}
mount -t overlay root -o "lowerdir=$lower,upperdir=$scratch/upper,workdir=$scratch/work" "$scratch/root"
cd "$scratch/root"
mkdir -p payload npm old var/lib/containers
mount --bind -o ro "$payload" payload
mount --bind -o ro "$npm" npm
mount -t proc proc proc
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup sys/fs/cgroup
for dir in dev run var/lib/containers; do mount -t tmpfs -o mode=755 tmpfs "$dir"; done
mkdir dev/{pts,shm}
cp -a /dev/{null,zero,full,random,urandom,tty,fd,stdin,stdout,stderr} dev/
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx
pivot_root . old
hash -r
umount -l /old
# bash remains PID 1, to reap podman's orphaned processes.
env -i PATH=/usr/sbin:/usr/bin HOME=/root DEPLOY_TEST_INSIDE=1 "$@"
exit
