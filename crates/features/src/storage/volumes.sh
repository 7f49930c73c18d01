#!/bin/sh
# For each path on standard input, prints the type and the mount point of the file system that holds it, or `nothing`
# where there is no data. A network's file system is not entered, since its server may hang.
while IFS= read -r path; do
    place=$(timeout 10 findmnt --noheadings --output FSTYPE,TARGET --target "$path" </dev/null 2>/dev/null | tail -n 1)
    case $place in
        nfs* | cifs*) ;;
        proc* | sysfs* | devtmpfs* | cgroup*) [ -b "$path" ] && place=device || place='' ;;
        *) [ -n "$(timeout 10 find -H "$path" \( -type f -o -type l -o -type b \) -print -quit 2>/dev/null)" ] || place='' ;;
    esac
    echo "${place:-nothing}"
done
