#!/bin/sh
# A probe, for the busybox in the directory $1. It tries the other directories, and prints what fails.
PATH=$1:$PATH
shift
try() {
    trial=$1
    shift
    said=$(timeout 8 "$@" 2>&1) && return
    echo "$trial $(echo "${said:-no answer}" | head -n 1)"
    return 1
}

for directory; do
    echo "mount $directory"
    if ! try list ls "$directory/" && [ ! -d "$directory" ]; then continue; fi
    echo "user $(id -u):$(id -g)"
    stat -c 'owner %u:%g, mode %a' "$directory"
    stat -f -c 'system %T' "$directory"
    echo "entries $(find "$directory" -mindepth 1 -maxdepth 1 2>/dev/null | head -n 5 | sed 's|.*/||' | tr '\n' ' ')"
    file=$directory/.$(hostname)
    if try write dd if=/dev/zero "of=$file" bs=4096 count=16 conv=fsync; then
        try direct dd if=/dev/zero "of=$file" bs=4096 count=1 oflag=direct
        if command -v flock >/dev/null; then try lock flock -n "$file" true; else echo "untried the image has no flock"; fi
        try chown chown 999:999 "$file"
    fi
    rm -f "$file"
done
echo "done"
