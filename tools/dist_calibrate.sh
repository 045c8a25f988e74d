#!/usr/bin/env bash
usage="usage: dist_calibrate.sh CONFIG CHECKPOINT RANKS [flags of calibrate.py]"
exec bash "$(dirname "$0")/launch.sh" calibrate.py "${3:?$usage}" "$1" "$2" "${@:4}"
