# needs: servers
cp "$scenarios/trust.json" .
cp "$scenarios/honest-diamond.jsonl" deliveries.jsonl
with_a_database audit
# prints: 4 accepted
# prints: integrity:  ok
