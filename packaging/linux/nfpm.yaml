name: berth
arch: ${ARCH}
version: ${VERSION}
version_schema: none
section: admin
maintainer: The Berth maintainers
license: Apache-2.0
description: |
  Runs the pods declared in a Compute Engine VM's metadata
  Berth deploys Kubernetes Pods, konlet declarations and p2 manifests from metadata keys,
  updates them without a reboot, and rolls back an update that fails.
recommends: [ca-certificates, e2fsprogs]
overrides:
  deb:
    depends: [systemd, crun | runc]
  rpm:
    depends: [systemd, (crun or runc)]
contents:
  - { dst: /usr/libexec/berth, type: dir }
  - { src: "${STAGE}/core_plugin", dst: /usr/libexec/berth/core_plugin, expand: true }
  - { src: "${STAGE}/berth", dst: /usr/libexec/berth/berth, expand: true }
  - { src: ../libexec/berth/berth, dst: /usr/bin/berth, type: symlink }
  - { dst: /etc/berth, type: dir }
  - { src: packaging/linux/completion.bash, dst: /usr/share/bash-completion/completions/berth, file_info: { mode: 0644 } }
  - { src: LICENSE, dst: /usr/share/doc/berth/copyright, file_info: { mode: 0644 } }
scripts:
  preinstall: packaging/linux/preinstall.sh
  postinstall: packaging/linux/postinstall.sh
  preremove: packaging/linux/preremove.sh
