# shellcheck shell=bash
# The programs that the chart and the image are tested with. Sourced by scripts/setup.

setup_kubernetes() {
  ensure etcd bin/etcd
  ensure control_plane bin/kube-controller-manager
  ensure helm bin/helm
}

setup_image() {
  ensure buildah bin/buildah
  ensure runc bin/runc
}

install_etcd() {
  if adopt etcd 3.4 --version; then return; fi
  # Debian's is newer than conda-forge's.
  if unpack_from_debian etcd-server forky usr/bin/etcd etcd; then return; fi
  conda_install etcd etcd=3.4.16 || fail "install etcd 3.4 or later, or micromamba"
}

install_control_plane() {
  if adopt kube-apiserver 1.29 --version && adopt kube-controller-manager 1.29 --version; then return; fi
  conda_install kube-apiserver kubernetes-server=1.34.3 ||
    fail "install kube-apiserver and kube-controller-manager 1.29 or later, or micromamba"
  link "${tools:?}/conda/kube-apiserver/bin/kube-controller-manager"
}

install_helm() {
  if adopt helm 3.14 version; then return; fi
  conda_install helm kubernetes-helm=4.2.0 || fail "install Helm 3.14 or later, or micromamba"
}

install_buildah() {
  if adopt buildah 1.28 --version; then return; fi
  conda_install buildah buildah=1.43.0 netavark=1.17.2 || fail "install buildah 1.28 or later, or micromamba"
  # It looks for netavark even in a build that runs nothing.
  local prefix=${tools:?}/conda/buildah
  launcher "$prefix/bin/buildah" CONTAINERS_HELPER_BINARY_DIR "$prefix/lib/podman"
}

install_runc() {
  if adopt runc 1.1 --version; then return; fi
  conda_install runc runc=1.4.1 || fail "install runc 1.1 or later, or micromamba"
}
