#!/bin/bash
# A Compute Engine startup script that installs Berth from the package that the metadata key berth-package names:
# a gs:// or https:// URL of a .deb, an .rpm or a .tar.gz. It downloads only when the key has changed.
set -euo pipefail
metadata=http://${GCE_METADATA_HOST:-metadata.google.internal}/computeMetadata/v1
record=/var/lib/google/berth-package
# Container-Optimized OS keeps this program across a boot, and forgets its service.
cos_agent=/var/lib/google/libexec/berth/core_plugin

get() { curl --fail --silent --show-error --retry 5 "$@"; }
ask() { get --noproxy '*' --header 'Metadata-Flavor: Google' "$metadata/$1"; }
fail() {
  echo "berth-package: $1" >&2
  exit 1
}

install_package() (
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  file=$work/berth.${package##*[./]}
  case $package in
    gs://*)
      token=$(ask instance/service-accounts/default/token | sed -E 's/.*"access_token": *"([^"]+)".*/\1/')
      path=${package#gs://}
      # On standard input, where other users cannot read it.
      get --header @- --output "$file" "https://storage.googleapis.com/${path//+/%2B}" <<<"Authorization: Bearer $token" ||
        fail "cannot download $package; it must exist, and the VM needs a storage scope and roles/storage.objectViewer"
      ;;
    https://*) get --location --proto-redir =https --output "$file" "$package" || fail "cannot download $package" ;;
    *) fail "$package is not a gs:// or https:// URL" ;;
  esac

  case $package in
    *.deb)
      apt-get update -qq || echo "berth-package: installing with the package lists as they are" >&2
      DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --allow-downgrades -o DPkg::Lock::Timeout=300 "$file"
      ;;
    *.rpm)
      if command -v zypper >/dev/null; then
        zypper --non-interactive install --allow-unsigned-rpm --oldpackage "$file"
      else
        dnf install --assumeyes "$file"
      fi
      ;;
    *.tar.gz)
      tar --extract --gzip --strip-components=1 --directory "$work" --file "$file"
      sh "$work/install.sh"
      ;;
    *) fail "$package is not a .deb, an .rpm or a .tar.gz" ;;
  esac
  mkdir -p "$(dirname "$record")"
  echo "$package" >"$record"
)

package=$(ask instance/attributes/berth-package 2>/dev/null || ask project/attributes/berth-package) || fail "the key is not set"
package=${package//[[:space:]]/}
if [ "$package" != "$(cat "$record" 2>/dev/null)" ]; then
  install_package
elif [ -x "$cos_agent" ]; then
  "$cos_agent" service install
elif [ ! -x /usr/bin/berth ] && [ ! -x /usr/local/bin/berth ]; then
  install_package
fi

# Commands that you add below run at every boot, once Berth is installed.
