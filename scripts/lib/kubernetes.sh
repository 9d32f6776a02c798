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
  conda_install etcd=3.4.16 etcd || fail "install etcd 3.4 or later, or micromamba"
}

install_control_plane() {
  if adopt kube-apiserver 1.29 --version && adopt kube-controller-manager 1.29 --version; then return; fi
  conda_install kubernetes-server=1.34.3 kube-apiserver ||
    fail "install kube-apiserver and kube-controller-manager 1.29 or later, or micromamba"
  link "${tools:?}/conda/kube-apiserver/bin/kube-controller-manager"
}

install_helm() {
  if adopt helm 3.14 version; then return; fi
  conda_install kubernetes-helm=4.2.0 helm || fail "install Helm 3.14 or later, or micromamba"
}

install_buildah() {
  if adopt buildah 1.28 --version; then return; fi
  [[ $(debian_mirror) ]] || fail "install buildah 1.28 or later"
  unpack_with_libraries buildah usr/bin/buildah
}

install_runc() {
  if adopt runc 1.1 --version; then return; fi
  [[ $(debian_mirror) ]] || fail "install runc 1.1 or later"
  unpack_with_libraries runc usr/sbin/runc
}
