#!/usr/bin/env bash
usage="usage: dist_test.sh CONFIG CHECKPOINT RANKS [flags of test.py]"
exec bash "$(dirname "$0")/launch.sh" test.py "${3:?$usage}" "$1" "$2" "${@:4}"
