#!/bin/sh
# An upgrade also runs this script, and must not stop the pods. On removal, $1 is "remove" for dpkg and 0 for rpm.
case $1 in
  remove | 0) exec /usr/libexec/berth/core_plugin service uninstall ;;
esac
