#!/bin/sh
# Stands in for the program whose name a link to it has. See fuzz_program().
[ -e "$0.fails" ] || exec /bin/cat "$0.output"
/bin/cat "$0.output" >&2
exit 1
