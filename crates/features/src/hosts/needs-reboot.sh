#!/bin/sh
# Prints why a host needs a reboot, or nothing.
if [ -e /run/reboot-required ] || [ -e /run/reboot-needed ]; then
    echo "its package manager asks for one"
elif ! systemd-detect-virt --container --quiet &&
    [ -n "$(find /boot -maxdepth 1 -name 'vmlinuz-*' -newerct "@$(sed -n 's/^btime //p' /proc/stat)" 2>/dev/null)" ]; then
    echo "it has a newer kernel"
elif dnf --quiet --cacheonly needs-restarting --reboothint 2>/dev/null | grep -q '^Reboot is required'; then
    echo "dnf asks for one"
fi
