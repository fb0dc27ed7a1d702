import hashlib
import json

from nats.js import JetStreamContext


async def publish(jetstream: JetStreamContext, branch: str, hop: str) -> None:
    subject, body = branch.replace("/", "."), hop
    if len(branch) > 3072:
        subject = "long." + hashlib.sha256(branch.encode()).hexdigest()
        body = json.dumps({"branch": branch, "hop": hop})
    await jetstream.publish("hopseal." + subject, body.encode())  # raises unless the broker has stored it
