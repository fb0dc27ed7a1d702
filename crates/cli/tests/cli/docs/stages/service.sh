cp "$scenarios/trust.json" .
cp "$scenarios/honest-diamond.jsonl" deliveries.jsonl
export HOPSEAL_SERVE_LISTEN=127.0.0.1:7411
# prints: "verdict":"accept"
# prints: "status":"confirmed"
