#cloud-config
# User data for a Container-Optimized OS VM, which runs it at every boot. Replace BUCKET and VERSION with the location
# of your tarball. Changing the object name upgrades Berth at the next boot.
write_files:
  - path: /etc/berth-install.sh
    content: |
      set -euo pipefail
      object=BUCKET/berth_VERSION_linux_amd64.tar.gz
      download_dir=/var/lib/google/berth-download
      if [ "$(cat "$download_dir/object" 2>/dev/null)" != "$object" ]; then
        rm -rf "$download_dir"
        mkdir -p "$download_dir"
        curl -fsS --retry 5 -H 'Metadata-Flavor: Google' \
          "http://${GCE_METADATA_HOST:-metadata.google.internal}/computeMetadata/v1/instance/service-accounts/default/token" |
          sed -E 's/.*"access_token": *"([^"]+)".*/Authorization: Bearer \1/' |
          curl -fsS --retry 60 --retry-delay 10 --retry-all-errors -H @- \
            -o "$download_dir/berth.tar.gz" "https://storage.googleapis.com/${object//+/%2B}"
        tar -xzf "$download_dir/berth.tar.gz" --strip-components=1 -C "$download_dir"
        rm "$download_dir/berth.tar.gz"
        sync
        echo "$object" >"$download_dir/object"
      fi
      sh "$download_dir/install.sh"
runcmd:
  - bash /etc/berth-install.sh
