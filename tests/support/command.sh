# shellcheck shell=bash
# For scripts that test the command: moves to an empty folder, and defines `expect`.

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work" || exit

# expect STATUS TEXT ARGUMENTS...: attnkit exits with STATUS, and prints TEXT.
expect() {
    local wanted=$1 text=$2 status=0
    shift 2
    "$ATTNKIT" "$@" >printed 2>&1 || status=$?
    if [[ $status != "$wanted" ]] || ! grep -qF -- "$text" printed; then
        echo "attnkit $*: wanted status $wanted and \"$text\", got status $status and:"
        cat printed
        exit 1
    fi
}
