#!/bin/sh
# Stands in for systemctl, for pmwal's units only. Its state is in $UNITS, where a test may put
# UNIT.masked, UNIT.sandbox for those properties, or UNIT.options for further options of
# "pmwal run".
set -eu

for unit; do :; done
name=${unit%.service}
name=${name#pmwal@}
settings=$PMWAL_CONFIG_DIR/$name.conf
state=$UNITS/$unit
log=$UNITS/../$name.log

is_active() {
    [ -e "$state.pid" ] && grep -qs '^State:.[^ZX]' "/proc/$(cat "$state.pid")/status"
}

start() {
    # shellcheck disable=SC2046
    env -u PGPASSFILE setsid "$PMWAL" run -c "$settings" $(cat "$state.options" 2>/dev/null) \
        >>"$log" 2>&1 &
    echo $! >"$state.pid"
    until "$PMWAL" status -c "$settings" 2>/dev/null | grep '^State' | grep -qv stopped; do
        is_active || { echo "Job for $unit failed." >&2 && exit 1; }
        sleep 0.02
    done
}

reload() {
    before=$(grep -c 'reloaded the settings' "$log" || true)
    kill -HUP "$(cat "$state.pid")"
    while [ "$(grep -c 'reloaded the settings' "$log")" = "$before" ]; do sleep 0.02; done
}

stop() {
    if is_active; then kill "$(cat "$state.pid")"; fi
    while is_active; do sleep 0.02; done
    rm -f "$state.pid"
}

[ "$1" = show ] || echo "$*" >>"$UNITS/calls"
case $* in
*" LoadState "*) if [ -e "$state.masked" ]; then echo masked; else echo loaded; fi ;;
*" ExecStart "*) echo "{ path=$PMWAL ; argv[]=$PMWAL run -c $settings ; }" ;;
*" ActiveState "*) if is_active; then echo active; else echo inactive; fi ;;
*" UnitFileState "*) if [ -e "$state.enabled" ]; then echo enabled; else echo disabled; fi ;;
*" User "*) id -un ;;
*" StatusText "*) ;;
*" PrivateTmp,"*) if [ -e "$state.sandbox" ]; then cat "$state.sandbox"; fi ;;
"enable $unit") touch "$state.enabled" ;;
"start $unit") is_active || start ;;
"stop $unit") stop ;;
"restart $unit") stop && start ;;
"reload $unit") reload ;;
*) echo "unexpected: systemctl $*" >&2 && exit 1 ;;
esac
