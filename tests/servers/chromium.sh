#!/bin/sh
# Starts the Chromium that `make servers` unpacked beside a copy of this file.
here=$(dirname "$0")
multiarch="$(uname -m)-linux-gnu"
libraries="$here/usr/lib/$multiarch"
export LD_LIBRARY_PATH="$libraries:$libraries/pulseaudio:$here/lib/$multiarch"
# Fontconfig looks for fonts in the second of these folders too.
export FONTCONFIG_PATH="$here/etc/fonts" XDG_DATA_HOME="$here/usr/share"
exec "$here/usr/lib/chromium/chromium" "$@"
