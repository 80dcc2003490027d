#!/usr/bin/env bash
# Runs Windows Python under Wine, with these arguments, in a network of its own.
# The first run makes that Python, and the simulated driver, in $WINE_ROOT.
# Needs wine, x86_64-w64-mingw32-gcc, micromamba and ip.
set -euo pipefail
repository=$(cd "$(dirname "$0")/../.." && pwd)
root=${WINE_ROOT:-$repository/.venv/wine}
export WINEPREFIX=$root/prefix WINEDEBUG=-all WINEPATH="Z:$root/python;Z:$root/python/Library/bin"
export WINEDLLOVERRIDES='mscoree,mshtml,winedbg.exe=;ucrtbase=n,b' # NumPy needs the real ucrtbase
export LC_ALL=C.UTF-8                                              # or Wine cannot name every file
unset PYTHONPATH

if [[ ${1:-} = --inside ]]; then
    ip link set lo up
    trap 'wineserver -k || true' EXIT # this prefix's own server, if it has not ended by itself
    if [[ ! -d $WINEPREFIX ]]; then
        wine winecfg -v win10 >/dev/null 2>&1
        build=(x86_64-w64-mingw32-gcc -shared -static "$repository/tests/helpers/gpusim/driver.c")
        "${build[@]}" -o "$WINEPREFIX/drive_c/windows/system32/nvcuda.dll"
        "${build[@]}" -DNVML -o "$WINEPREFIX/drive_c/windows/system32/nvml.dll"
    fi
    run() (
        trap 'wineserver -k || true' EXIT # or a process that is left would hold the pipe open
        # With random addresses, one process in 10,000 finds its heap on a page that Wine needs, and dies.
        timeout --foreground 25m setarch --addr-no-randomize wine "$root/python/python.exe" "$@"
    )
    run "${@:2}" </dev/null 2>&1 | cat && exit
    status=$?
    # A test that hangs fails by its own time limit, so it is Wine that has stopped.
    ((status == 124)) || exit $status
    echo "Wine did not finish. Starting it once more."
    run "${@:2}" </dev/null 2>&1 | cat
    exit
fi

if [[ ! -e $root/ready || $repository/pyproject.toml -nt $root/ready ]]; then
    rm -rf "$root"
    CONDA_OVERRIDE_WIN=10 micromamba create -qy -p "$root/python" --platform win-64 -c conda-forge python=3.11
    packages=$root/python/Lib/site-packages
    "$repository/.venv/bin/python" -m uv pip install -q --python-platform x86_64-pc-windows-msvc \
        --python-version 3.11 --target "$packages" -r "$repository/pyproject.toml" \
        hypothesis ipykernel numpy pandas pytest pytest-timeout pytest-xdist
    echo "Z:$repository" >"$packages/repository.pth"
    touch "$root/ready"
fi
exec unshare $([[ $(id -u) = 0 ]] || echo --map-root-user) --net "$0" --inside "$@"
