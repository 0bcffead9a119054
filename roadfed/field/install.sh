# Runs on a machine, from an unpacked delivery that lies inside the bundle's folder, and moves that into place.
# Usage: sh install.sh UNIT PYTHON refresh|copy|install. The last line that it prints is the outcome.
set -eu
unit=$1 python=$2 job=$3
new=$(cd "$(dirname "$0")" && pwd)
cd "$new/.."

fail() {
    echo "$*" >&2
    exit 1
}

# What follows replaces lib and keys, so it must not happen in a folder such as the user's home.
if [ ! -f "$unit" ]; then
    for entry in *; do
        case $entry in
        state | files | venv) ;;
        *) [ ! -e "$entry" ] || fail "$PWD holds $entry, and is not this machine's bundle. Set another folder." ;;
        esac
    done
fi
chmod 700 .
mv -f "$new/$unit" "$new/run" "$new/ca.pem" .

# File by file, so that a running agent never finds one missing or half written.
for folder in keys broker; do
    if [ -d "$new/$folder" ]; then
        mkdir -p "$folder"
        for file in "$folder"/*; do
            [ -e "$new/$file" ] || rm -f "$file"
        done
        mv -f "$new/$folder"/* "$folder"
    else
        rm -rf "$folder"
    fi
done

for entry in "$new"/lib "$new"/files/* "$new"/files/.[!.]* "$new"/files/..?*; do
    if [ -e "$entry" ]; then
        place=./${entry#"$new"/}
        mkdir -p "${place%/*}"
        rm -rf "$place"
        mv "$entry" "$place"
    fi
done
# Last, because the agent restarts when it changes.
mv -f "$new/bundle.toml" .

if [ "$job" = refresh ]; then
    if [ -d lib ]; then
        echo "Updated."
    else
        echo "It has its bundle, but no code yet: run \`roadfed testbed deploy\`."
    fi
    exit
fi

if [ "$job" = install ]; then
    if [ "$(cat venv/made-by 2>/dev/null)" != "$python" ] || [ ! -x venv/bin/python ]; then
        "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
            fail "$python is not Python 3.10 or later. Install one, and name it as python in the inventory."
        # The system's packages are visible, so that a Jetson's own PyTorch is used.
        if ! "$python" -m venv --clear --system-site-packages venv; then
            rm -rf venv
            fail "$python cannot make a virtual environment. On Debian and Ubuntu: sudo apt install python3-venv."
        fi
        printf '%s\n' "$python" >venv/made-by
    fi
    needs=lib/requirements.txt
    if ! cmp -s "$needs" venv/requirements.txt; then
        rm -f venv/requirements.txt
        # Wheels only: a board would compile for hours.
        venv/bin/python -m pip install --quiet --no-input --disable-pip-version-check --only-binary :all: \
            --requirement "$needs" || fail "pip could not install $PWD/$needs."
        cp "$needs" venv/requirements.txt
    fi
fi

if ! systemctl --user show-environment >/dev/null 2>&1; then
    echo "Copied. There is no systemd for this user, so start or restart it by hand: $PWD/run"
    exit
fi
{ systemctl --user enable --force "$PWD/$unit" && systemctl --user restart "$unit"; } ||
    fail "systemd did not start it. See: journalctl --user -u $unit"
if loginctl --no-ask-password enable-linger "$(id -un)"; then
    echo "Started as $unit."
else
    echo "Started as $unit, but it stops at logout. Run there: sudo loginctl enable-linger $(id -un)"
fi
