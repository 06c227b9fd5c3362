#!/bin/sh
# Refuse to install over a tarball installation: the package would not inherit its --config and --state-dir, and
# /usr/local/bin/berth would shadow /usr/bin/berth on PATH.
if [ -e /usr/local/libexec/berth/core_plugin ]; then
  echo "Berth is installed under /usr/local; first run /usr/local/libexec/berth/install.sh --uninstall" >&2
  exit 1
fi
