# needs: servers
cp "$scenarios/trust.json" .
cp "$scenarios/honest-diamond.jsonl" deliveries.jsonl
swap=([nats://127.0.0.1:4222]=$NATS)
# prints: 4 accepted
