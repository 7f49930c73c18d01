#!/bin/bash
# Runs commands one after the other. Each is a list of fields that end in NUL: how many words it has, how many bytes of
# input, and the words. The input follows. Afterwards both outputs get the mark $1, and standard output the exit status.
while read -r -d '' count && read -r -d '' size && mapfile -t -d '' -n "$count" words && ((${#words[@]} == count)); do
    if ((size)); then
        head -c "$size" | (
            (exec -- "${words[@]}")
            status=$?
            # What the program has not read must not be taken for the next command.
            while read -r -N 4096 _; do :; done
            exit $status
        )
    else
        (exec -- "${words[@]}" </dev/null)
    fi
    printf '%s%03d' "$1" $?
    printf '%s' "$1" >&2
done
