# needs: servers
cp "$scenarios/trust.json" .
cp "$scenarios/honest-diamond.jsonl" hops.jsonl
with_a_database audit

before() {
    if [[ $1 == *migrate* ]]; then with_a_database moved; fi
}
# prints: integrity:  ok
