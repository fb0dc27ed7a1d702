import hashlib
import json
import sys
import time
from pathlib import Path

from jwt import PyJWK, api_jws

delivery, callers_key, own_key = (json.loads(Path(path).read_text()) for path in sys.argv[1:])
call = api_jws.decode_complete(delivery["hop"], PyJWK(callers_key))  # raises if the signature fails
prev: str = hashlib.sha256(call["header"]["prev"].encode() + call["payload"]).hexdigest()
asked, key = json.loads(call["payload"]), PyJWK(own_key)

hop = {"v": 1, "iss": "https://b.example", "tenant": asked["tenant"], "ts": time.time_ns() // 1_000_000}
hop |= {"trail": asked.get("trail", prev), "branch": asked["branch"] + "/b", "close": True, "event": {"type": "result"}}
header = {"typ": "hop+jws", "kid": key.key_id, "prev": prev}
print(api_jws.encode(json.dumps(hop).encode(), key.key, key.algorithm_name, header))
