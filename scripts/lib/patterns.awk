# Prints a glob pattern for each function of `binary` in a Callgrind trace. The pattern leaves out whatever
# changes from one build to the next. Rust's names: https://doc.rust-lang.org/rustc/symbol-mangling/v0.html

function rust_pattern(rest,    pattern, taken) {
  # Beyond this length, type arguments make the list much longer and hardly more exact.
  while (rest != "" && length(pattern) < 100) {
    if (match(rest, /^[1-9][0-9]*_?/)) {
      # An identifier, after its length.
      taken = RLENGTH + int(substr(rest, 1, RLENGTH))
      pattern = pattern substr(rest, 1, taken)
    } else if (match(rest, /^(Cs|B)[0-9a-zA-Z]*_/) || match(rest, /^[MX](s[0-9a-zA-Z]*_)?/)) {
      # A crate's hash, an offset into the name, or the number of an `impl` in its module.
      taken = RLENGTH
      pattern = pattern substr(rest, 1, 1) "*"
    } else if (match(rest, /^s[0-9a-zA-Z]?[0-9a-zA-Z]?_/)) {
      # The number of a closure in its function.
      taken = RLENGTH
      pattern = pattern "s*"
    } else {
      taken = 1
      pattern = pattern substr(rest, 1, 1)
    }
    rest = substr(rest, taken + 1)
  }
  return pattern ~ /\*$/ ? pattern : pattern "*"
}

/^ob=/ { is_ours = substr($0, 4) == binary }

is_ours && /^fn=[A-Za-z_]/ {
  name = substr($0, 4)
  # Callgrind numbers recursive calls, and compilers number their copies of a function.
  sub(/'.*/, "", name)
  is_copy = sub(/\..*/, "", name)
  if (name ~ /^_R/) print rust_pattern(name)
  # The allocator is small, and which parts of it run depends on timing.
  else if (match(name, /^_?mi_/)) print substr(name, 1, RLENGTH) "*"
  else print name (is_copy ? ".*" : "")
}
