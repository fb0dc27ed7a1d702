#!/usr/bin/env bash
# The incident across three organisations, each with a server of its own on loopback.
# C is cut off, a broker redelivers B's hop to C's queue, and the partition heals.
set -euo pipefail

if [ -z "${HOPSEAL:-}" ]; then
  cd "$(dirname "$0")/.."
  cargo build --quiet
  HOPSEAL=$(realpath "${CARGO_TARGET_DIR:-target}/debug/hopseal")
fi
work=$(mktemp -d)
cd "$work"
declare -A pid
trap 'kill -CONT "${pid[@]}"; kill "${pid[@]}"; wait; rm -rf "$work"' EXIT

at() { "$HOPSEAL" --data "$1.data" "${@:2}"; }
sign() { "$HOPSEAL" sign --key "$1.key" --agent "https://$1.example" --event '{"type": "transition"}' "${@:2}"; }
# Rejected and held deliveries are part of the story, so only exit code 2 ends it.
deliver() { at "$1" reconcile --submitter broker --verbose "${@:2}" || [ $? != 2 ]; }
wait_until() {
  for _ in $(seq 600); do "$@" && return; sleep 0.1; done
  echo "gave up waiting for: $*" >&2
  return 1
}
has_converged() {
  local shown
  shown=$(at "$1" show)
  grep -q 'tenant acme  confirmed$' <<< "$shown" && grep -q 'joins' <<< "$shown" && grep -q 'rejected (' <<< "$shown"
}

echo "== Each organisation starts a server and exports its card"
for org in a b c; do
  "$HOPSEAL" keygen --kid 1 --out $org.key > $org.pub
  "$HOPSEAL" trust add --trust $org.trust --agent https://$org.example --tenant acme --key $org.pub 2> /dev/null
  HOPSEAL_SERVE_PEERS__INTERVAL=200ms HOPSEAL_SERVE_PEERS__LONGEST_PAUSE=1s \
    "$HOPSEAL" serve --data $org.data --trust $org.trust --listen 127.0.0.1:0 > $org.out 2> $org.log &
  pid[$org]=$!
  wait_until grep -q listening $org.out
  at $org peer card --url "$(cut -d' ' -f3 $org.out)" --agent https://$org.example --out $org.peer 2> /dev/null
done
for org in a b c; do
  for other in a b c; do
    [ $org = $other ] || at $org peer add $other.peer --name $other --tenant acme --trust $org.trust 2> /dev/null
  done
done

sign a --tenant acme --open b=https://b.example --open c=https://c.example > a.jsonl
sign b --after a.jsonl --enter b --close > b.jsonl
sign c --after a.jsonl --enter c --close > c.jsonl
sign a --after a.jsonl --join b.jsonl --join c.jsonl --close > end.jsonl
sed 's|"branch":"main/b"|"branch":"main/c"|' b.jsonl > redelivered.jsonl

# A frozen process neither asks nor answers, which is all that the other side sees of a partition.
echo; echo "== C is cut off. A asks B and C, B answers, and A's last hop joins both"
kill -STOP "${pid[c]}"
sleep 1
deliver a a.jsonl end.jsonl
deliver b b.jsonl
echo; echo "== What A knows"
at a show

echo; echo "== On C's side, the broker redelivers B's hop to C's queue, and C answers"
kill -STOP "${pid[a]}" "${pid[b]}"
kill -CONT "${pid[c]}"
deliver c redelivered.jsonl c.jsonl
echo; echo "== What C knows"
at c show

echo; echo "== The partition heals"
kill -CONT "${pid[a]}" "${pid[b]}"
for org in a b c; do
  wait_until has_converged $org
  echo; echo "== What ${org^^} knows"
  at $org show
  at $org verify
done
