# Runs a page. The first argument is its stage, and the others are its blocks.
set -euo pipefail

# A stage may set these:
declare -A swap=()  # sample text on the page, and the real thing
finds=()            # commands that the page expects to exit 1
not_run=()          # text that marks a block which builds or installs, and so can't run inside a test
before() { :; }     # called with each block

# Nothing may reach a database or a broker of whoever runs the tests.
unset "${!HOPSEAL_@}"
export HOPSEAL_SERVE_LISTEN=127.0.0.1:0
scenarios=$REPOSITORY/tests/scenarios
running=()

# Starts a program, and returns once it has printed something.
in_background() {
    local output
    output=$(mktemp -p ..)
    "$@" >"$output" &
    running+=($!)
    until [[ -s $output ]]; do kill -0 $! && sleep 0.05 || return; done
    cat "$output"
}

stop_last() {
    kill "${running[-1]}"
    wait "${running[-1]}"
    unset 'running[-1]'
}
trap 'kill "${running[@]}" 2>/dev/null || true; wait' EXIT

hopseal() {
    case " $* " in
    *' --check '*) "$HOPSEAL" "$@" ;;
    ' serve '* | ' proxy '*) in_background "$HOPSEAL" "$@" ;;
    *) "$HOPSEAL" "$@" || {
        local code=$?
        [[ $code == 1 && " ${finds[*]} " == *" $1 "* ]] || return $code
    } ;;
    esac
}

curl() { command curl --silent --show-error --fail --noproxy '*' "$@"; }

# The first value of a member, in JSON on standard input.
member() { grep -o "\"$1\":\"[^\"]*" | sed -n '1s/.*"//p'; }

# Records a trail of the tenant acme, and sets `trail` and `hop` to hashes in it.
with_a_trail() {
    cp "$scenarios/trust.json" .
    local decisions
    decisions=$(hopseal reconcile --json --trust trust.json "$scenarios/honest-diamond.jsonl")
    trail=$(member trail <<<"$decisions") hop=$(member hash <<<"$decisions")
}

# Makes an empty database, and names it in HOPSEAL_DATABASE_URL.
with_a_database() {
    psql -Xq "$POSTGRES" -c "CREATE DATABASE $1"
    export HOPSEAL_DATABASE_URL=${POSTGRES%/*}/$1
}

eval "$1"
for block in "${@:2}"; do
    for text in "${not_run[@]}"; do
        [[ $block != *"$text"* ]] || continue 2
    done
    before "$block"
    # In two steps, since a real value may hold another's sample.
    for sample in "${!swap[@]}"; do block=${block//"$sample"/"{{$sample}}"}; done
    for sample in "${!swap[@]}"; do block=${block//"{{$sample}}"/"${swap[$sample]}"}; done
    printf '%s\n' "$block" >&2
    eval "$block"
done
