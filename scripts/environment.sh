# Sourced by the other scripts: makes .venv if need be, installs the extras in $1, and puts it on the PATH.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${SHARDSTORE_VENV:-$root/.venv}

if [ ! -x "$venv/bin/python" ]; then
  for python in ${PYTHON:-python3 python3.13 python3.12 python3.11} ""; do
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
  done
  [ -n "$python" ] || { echo "shardstore needs Python 3.11 or later. Set PYTHON to one." >&2; exit 1; }
  "$python" -m venv "$venv" || { rm -rf "$venv/bin"; exit 1; }
fi

# The file installed-EXTRAS holds a copy of what decided the last install.
pins=$root/scripts/constraints.txt
if ! cat "$root/pyproject.toml" "$pins" | cmp -s - "$venv/installed-$1"; then
  echo "Installing shardstore[$1] into $venv ..." >&2
  "$venv/bin/python" -m pip install --quiet --constraint "$pins" pip  # An old pip has no --build-constraint.
  "$venv/bin/python" -m pip install --quiet --constraint "$pins" --build-constraint "$pins" --editable "$root[$1]"
  cat "$root/pyproject.toml" "$pins" > "$venv/installed-$1"
fi
"$venv/bin/python" "$root/scripts/compile_native.py" || true  # a build says so too if it is missing
export PATH="$venv/bin:$PATH"
