#!/bin/sh
set -e
# A purge takes the credentials. Workspaces in /var/lib may hold someone's work, and stay.
if [ "$1" = purge ]; then
	rm -rf /etc/executord/credentials /etc/executord/link.env
fi
# A removal is "remove" to dpkg and 0 to rpm.
if { [ "$1" = remove ] || [ "$1" = 0 ]; } && [ -f /etc/apparmor.d/executord ]; then
	# This fails if the profile is not loaded.
	apparmor_parser --remove /etc/apparmor.d/executord >/dev/null 2>&1 || true
	rm /etc/apparmor.d/executord
fi
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload
fi
