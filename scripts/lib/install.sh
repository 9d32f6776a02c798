# shellcheck shell=bash
# Ways to put a program into $tools without root. Sourced by scripts/setup.

scratch=${tools:?}/scratch.$$

fail() {
  echo "setup: $*" >&2
  exit 1
}

have() { command -v "$1" >/dev/null; }

# ensure NAME PRODUCT [INPUT...]
# Runs install_NAME, with an empty directory in $scratch, unless PRODUCT exists and neither that
# function (which holds its pins) nor the inputs have changed since it last succeeded.
ensure() (
  name=$1 product=$tools/$2 stamp=$tools/stamps/$1
  shift 2
  # Tests that run in parallel may ask for the same component.
  exec 9>"$stamp.lock"
  if have flock; then flock 9; fi

  key=$({ echo "$tools" && declare -f "install_$name" && cat /dev/null "$@"; } | cksum)
  if [[ -e $product && -e $stamp && $(<"$stamp") == "$key" ]]; then return; fi

  echo "setup: installing $name" >&2
  rm -f "$stamp" "$product"
  mkdir -p "$scratch"
  trap 'rm -rf "$scratch"' EXIT
  "install_$name" >&2
  [[ -e $product ]] || fail "installing $name did not produce $product"
  echo "$key" >"$stamp"
)

# link PROGRAM [NAME]: as $tools/bin/NAME, which by default is the program's own name.
link() {
  local name=$tools/bin/${2:-${1##*/}}
  [[ $1 -ef $name ]] || ln -sf "$1" "$name"
}

# launcher PROGRAM VARIABLE VALUE: in place of a link, a script that runs PROGRAM with that variable.
launcher() {
  local name=$tools/bin/${1##*/}
  rm -f "$name"
  printf '#!/usr/bin/env bash\n%s=%q exec %q "$@"\n' "$2" "$3" "$1" >"$name"
  chmod +x "$name"
}

# at_least VERSION COMMAND...: whether the first version that COMMAND prints is VERSION or later.
at_least() {
  local wanted=$1 pattern='[0-9]+(\.[0-9]+)+'
  shift
  have "$1" && [[ $("$@" 2>&1) =~ $pattern ]] &&
    printf '%s\n' "$wanted" "${BASH_REMATCH[0]}" | sort -C -V
}

# adopt PROGRAM VERSION FLAG: links the PROGRAM on PATH into place if it is new enough.
adopt() { at_least "$2" "$1" "$3" && link "$(command -v "$1")"; }

system_codename() { sed -n 's/^VERSION_CODENAME=//p' /etc/os-release; }

is_debian() { grep -qsx ID=debian /etc/os-release; }

# Prints "ARCHIVE SUITE" for this system's own suite, and then for its updates and security fixes.
debian_sources() {
  # shellcheck disable=SC2016 # apt expands these fields
  apt-get indextargets --no-release-info --format '$(REPO_URI) $(RELEASE) $(COMPONENT)' |
    awk -v suite="^$(system_codename)(-updates|-security)?\$" '$2 ~ suite && $3 == "main" { print $1, $2 }' |
    sort -k 2,2 -u
}

# private_apt SOURCES: sets $apt to an apt-get for those lines of "ARCHIVE SUITE", which leaves the
# system's state alone.
private_apt() {
  local keyring=/usr/share/keyrings/debian-archive-keyring.gpg
  awk -v keyring=$keyring '{ print "deb [signed-by=" keyring "]", $0, "main" }' <<<"$1" >"$scratch/sources.list"
  mkdir -p "$scratch"/{lists/partial,cache,empty} "$tools/deb"
  # The system's hooks are left out because they write to its directories.
  echo '#clear APT::Update;' >"$scratch/apt.conf"
  apt=(
    apt-get -qq -c "$scratch/apt.conf"
    -o Dir::Etc::sourcelist="$scratch/sources.list" -o Dir::Etc::sourceparts="$scratch/empty"
    -o Dir::State::lists="$scratch/lists" -o Dir::Cache="$scratch/cache"
    -o Acquire::Languages=none -o APT::Sandbox::User="$(id -un)"
  )
  "${apt[@]}" update
}

# unpack_from_debian PACKAGE SUITE PROGRAM NAME: a Go program of another suite, as $tools/bin/NAME.
# Fails off Debian, and where the program does not run. The suite is the pin, since Debian withdraws
# a package's old revisions.
unpack_from_debian() {
  local root=$tools/deb/$4
  rm -rf "$root"
  is_debian && private_apt "$(debian_sources | sed -n "1s/ .*/ $2/p")" &&
    (cd "$scratch" && "${apt[@]}" download "$1/$2") &&
    dpkg-deb --extract "$scratch/$1"_*.deb "$root" &&
    "$root/$3" --version >/dev/null && link "$root/$3" "$4"
}

# unpack_with_libraries PACKAGE PROGRAM: a package of this system's suite, with each dependency that
# the system lacks, and a launcher that finds their libraries.
unpack_with_libraries() {
  local needs package root=$tools/deb/$1
  private_apt "$(debian_sources)"
  mapfile -t needs < <("${apt[@]}" --simulate --no-install-recommends install "$1" | awk '$1 == "Inst" { print $2 }')
  (cd "$scratch" && "${apt[@]}" download "$1" "${needs[@]}")
  rm -rf "$root"
  for package in "$scratch"/*.deb; do dpkg-deb --extract "$package" "$root"; done
  local libraries=("$root"/{usr/,}lib/*-linux-gnu{,/pulseaudio} "$root/usr/lib/$1")
  launcher "$root/$2" LD_LIBRARY_PATH "$(IFS=: && echo "${libraries[*]}")"
}

# conda_install PROGRAM SPEC...
# HOME is moved because micromamba lists its environments there.
conda_install() {
  local prefix=$tools/conda/$1
  have micromamba && rm -rf "$prefix" &&
    HOME=$scratch micromamba create --quiet --yes --root-prefix "$scratch/mamba" \
      --prefix "$prefix" --override-channels --channel conda-forge "${@:2}" &&
    link "$prefix/bin/$1"
}

# make_node_modules DIRECTORY PROJECT [OPTION...]
make_node_modules() {
  have npm || fail "install npm"
  mkdir -p "$1"
  cp "$2"/package{,-lock}.json "$1/"
  npm ci --prefix "$1" --cache "$scratch" --loglevel=error \
    --ignore-scripts --no-audit --no-fund --no-update-notifier "${@:3}"
}

# make_venv DIRECTORY REQUIREMENTS [OPTION...]
make_venv() {
  local uv=("$tools/uv/bin/uv" --quiet --cache-dir "$scratch/uv")
  rm -rf "$1"
  "${uv[@]}" venv --python "$tools/uv/bin/python" "$1"
  "${uv[@]}" pip install --python "$1/bin/python" --compile-bytecode --requirement "$2" "${@:3}"
}
