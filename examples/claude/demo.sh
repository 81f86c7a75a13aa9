#!/bin/sh
# What `make demo-claude` runs under bin/example-claude, from the repository's root. It fails unless
# every step goes as it says.
set -eu

fail() {
	echo "demo failed: $*" >&2
	exit 1
}

case ${AGENT:+${ANTHROPIC_BASE_URL-}} in http://127.0.0.1:*) ;; *) fail "run it with: make demo-claude" ;; esac

scratch=$(mktemp -d) worker=
trap '[ -z "$worker" ] || { kill "$worker" 2>/dev/null && wait "$worker"; } || cat "$scratch/log" >&2; rm -rf "$scratch"' EXIT
trap 'exit 1' INT TERM
echo '{}' >"$scratch/settings.yaml"
DEMO_TOKEN=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
export BMA_HOME="$scratch/home" EXECUTORD_SETTINGS="$scratch/settings.yaml" DEMO_TOKEN
config=examples/claude/.mcp.json

step() { printf '\n== %s\n' "$*"; }
show() { printf '\n$ bin/executord-claude %s\n' "$*"; }

run() {
	show "$@"
	output=$(bin/executord-claude "$@" 2>&1) || fail "$output"
	printf '%s\n' "$output"
}

expect() {
	case $output in *"$1"*) ;; *) fail "the output lacks: $1" ;; esac
}

echo "The service is a stand-in on $ANTHROPIC_BASE_URL, with a scripted model. The rest is real."

step "1. Declare the local server's tools on the agent"
run apply --config $config --agent "$AGENT"
expect "+ notes__search"

step "2. Start the worker"
show worker --config $config "&"
bin/executord-claude worker --config $config 2>"$scratch/log" &
worker=$!

step "3. Start a session"
run start --agent "$AGENT" --message "When may I deploy?"
session=$output

step "4. Its call waits for approval, as every tool of an .mcp.json does"
tries=0
until bin/executord-claude approve 2>/dev/null | grep -q notes__search; do
	kill -0 "$worker" 2>/dev/null || fail "the worker has exited"
	[ $((tries += 1)) -lt 600 ] || fail "no call came"
	sleep 0.1
done
run approve
run approve "${output%% *}"

step "5. The session's transcript"
run watch "$session"
expect "The notes server answered: deploy.txt: Deploy on weekdays only."
expect "Keys and tokens that my shell can see: 0"

step "6. SIGTERM drains the worker. Its audit log:"
kill "$worker"
wait "$worker" || fail "the worker exited with status $?"
worker=
echo
output=$(grep -e '"server start"' -e '"tool call"' "$scratch/log")
printf '%s\n' "$output"
expect '"server":"notes","tool":"search","outcome":"ok"'

printf '\nAll six steps went as described. docs/claude.md says how to do the same with an account.\n'
