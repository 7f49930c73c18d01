#!/bin/sh
# Prints `place NUMBER MEDIUM CONTENT REAL-PATH` for each path that it is given, and changes nothing.
number=0
for path; do
    real=$(realpath -m -- "$path")
    near=$real
    until [ -e "$near" ]; do near=$(dirname "$near"); done
    medium=$(stat -f -c %T "$near")
    [ "$(findmnt -no TARGET -T "$near" | tail -n 1)" != / ] || medium=root
    if [ ! -d "$real" ]; then
        content=none
    elif [ -z "$(find "$real" -mindepth 1 -print -quit)" ]; then
        content=empty
    else
        content=files
    fi
    echo "place $number $medium $content $real"
    number=$((number + 1))
done
