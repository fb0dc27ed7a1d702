with_a_trail
swap=([20957db4]=$trail)
hopseal key >operator.vkey
hopseal export --tenant acme --trail "$trail" --out trail.jsonl
# prints: flowchart
