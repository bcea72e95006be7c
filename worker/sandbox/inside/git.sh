#!/bin/sh
# Stands in front of git where the files lie on an overlay, which cannot rename a directory of its lower layer.
# mv falls back to copying, and so lifts what `git mv` is about to move into the upper layer.

lift_sources() {
    while [ $# -gt 0 ] && [ "$1" != mv ]; do
        case $1 in
            -C) cd -- "$2" && shift || return ;;
            -c | --git-dir | --work-tree) shift ;;
            -*) ;;
            *) return ;;
        esac
        shift
    done
    while shift && [ $# -gt 1 ]; do
        source=${1%/}
        if [ -d "$source" ] && [ ! -L "$source" ] && [ "${source##*/}" != . ] && [ "${source##*/}" != .. ]; then
            mv -- "$source" "$source.lifted-$$" && mv -- "$source.lifted-$$" "$source"
        fi
    done
}

case " $* " in *" mv "*) (lift_sources "$@") 2>/dev/null ;; esac
here=${0%/*}
PATH=${PATH%%"$here":*}${PATH#*"$here":}
exec git "$@"
