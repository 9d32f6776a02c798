# shellcheck shell=bash
# NATS servers. Sourced by scripts/setup.

# Chosen at each run, since PATH may have changed.
setup_nats() {
  if adopt nats-server 2.10 -v; then return; fi
  if have nats-server; then echo "setup: not using $(command -v nats-server), which is older than 2.10" >&2; fi
  ensure newest_nats bin/newest-nats-server
  link "${tools:?}/bin/newest-nats-server" nats-server
}

install_newest_nats() { get_nats forky v2.15.1 newest-nats-server; }

# Held at 2.10, the oldest that Sluice supports, for the tests of that promise.
install_oldest_nats() { get_nats trixie v2.10.27 oldest-nats-server; }

# get_nats SUITE VERSION NAME: Debian's build from that suite, or else its makers', as $tools/bin/NAME.
get_nats() {
  if unpack_from_debian nats-server "$1" usr/sbin/nats-server "$3"; then return; fi
  local system machine
  system=$(uname -s | tr '[:upper:]' '[:lower:]')
  machine=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
  local release=nats-server-$2-$system-$machine
  local url=https://github.com/nats-io/nats-server/releases/download/$2/$release.tar.gz
  curl -fsSL "$url" | tar -xz -C "${scratch:?}" ||
    fail "cannot download $url; most tests can also use a nats-server 2.10 or later on PATH"
  mv "$scratch/$release/nats-server" "$tools/bin/$3"
}
