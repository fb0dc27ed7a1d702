data=$REPOSITORY/crates/a2a/tests/data
finds=(findings)

cp "$data/traffic/py1-to-py1-rest-tenant.har" monday.har
task=$(sed 's/": "/":"/g' "$data/traffic/py1-to-py1-rest-tenant.expected.json" | member taskId)
python3 - <<'EOF' >request.json
import json
posts = [entry["request"] for entry in json.load(open("monday.har"))["log"]["entries"] if "postData" in entry["request"]]
print(posts[0]["postData"]["text"], end="")
EOF
swap=([39cffd5e-e42c-4055-9b24-6d0d8ffb591d]=$task [t-1]=$task)

cp "$data/cards/py1-plain-es256.json" agent-card.json
cp "$data/cards/jwks.json" keys.json
hopseal keygen --kid b-1 --out b.key

before() {
    [[ $1 == *DIGEST* ]] || return 0
    hopseal digest request.json --json >matches
    swap+=([DIGEST]=$(member digest <matches) [HEX]=$(member opening <matches))
}
# prints: matches the digest
