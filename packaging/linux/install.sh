#!/bin/sh
# Installs or upgrades Berth from the binaries in this script's directory, and starts it.
#
#   install.sh [--from DIRECTORY]
#   install.sh --uninstall
#
# PREFIX is the installation prefix. It defaults to that of the installed Berth; another value moves Berth there. If DESTDIR is
# set, the files are copied below that directory and no service is started or stopped.
set -eu
source_dir=$(cd "$(dirname "$0")" && pwd)
if [ -z "${PREFIX:-}" ]; then
  PREFIX=/usr/local
  # Almost every other directory on Container-Optimized OS is read-only or noexec.
  if grep -qsE '^ID="?cos"?$' /etc/os-release; then PREFIX=/var/lib/google; fi
  installed_file=$(readlink -e /etc/berth/installed.json || true)
  case ${DESTDIR:-}:$installed_file in
    :/usr/libexec/*) ;;
    :*/libexec/berth/installed.json) PREFIX=${installed_file%/libexec/berth/installed.json} ;;
  esac
  case ${DESTDIR:-}:$source_dir in :*/libexec/berth) PREFIX=${source_dir%/libexec/berth} ;; esac
fi
install_dir=${DESTDIR:-}$PREFIX/libexec/berth
link_path=${DESTDIR:-}$PREFIX/bin/berth

fail() {
  echo "install.sh: $1" >&2
  exit 1
}

case $#:${1:-} in
  0: | 1:--uninstall) ;;
  2:--from) source_dir=$2 ;;
  *) fail "usage: install.sh [--from DIRECTORY | --uninstall]" ;;
esac
if [ -z "${DESTDIR:-}" ]; then
  [ "$(id -u)" -eq 0 ] || fail "run this as root"
  [ ! -e /usr/libexec/berth/core_plugin ] || [ "$PREFIX" = /usr ] ||
    fail "Berth is installed in /usr/libexec/berth; upgrade or remove it with the package manager"
fi

if [ "${1:-}" = --uninstall ]; then
  [ -e "$install_dir/core_plugin" ] || fail "Berth is not installed under $PREFIX"
  [ -n "${DESTDIR:-}" ] || "$install_dir/core_plugin" service uninstall
  rm -f "$link_path" "$install_dir/berth" "$install_dir/core_plugin" "$install_dir/install.sh"
  rmdir "$install_dir"
  exit
fi

umask 022
mkdir -p "$install_dir" "$(dirname "$link_path")"
trap 'rm -f "$install_dir"/*.new' EXIT
for file in "$source_dir/core_plugin" "$source_dir/berth" "$0"; do
  install -m 755 "$file" "$install_dir/$(basename "$file").new"
done
[ -n "${DESTDIR:-}" ] || "$install_dir/core_plugin.new" --version >/dev/null ||
  fail "cannot execute core_plugin; check that it was built for $(uname -m)"
# Sync each file before it is renamed over one that may be running, so that a power loss leaves a complete binary.
sync "$install_dir"/*.new
for file in "$install_dir"/*.new; do mv -f "$file" "${file%.new}"; done
sync "$install_dir"
ln -sfn ../libexec/berth/berth "$link_path"
[ -n "${DESTDIR:-}" ] || "$install_dir/core_plugin" service install
