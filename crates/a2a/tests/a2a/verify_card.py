"""Prints what the installed a2a-sdk makes of each signed card in the first argument."""

import json
import sys

from a2a.types import AgentCard
from a2a.utils.signing import SignatureVerificationError, create_signature_verifier
from jwt import PyJWK

for case in json.loads(sys.argv[1]):
    if hasattr(AgentCard, "model_validate"):
        card = AgentCard.model_validate(case["card"])
    else:
        from google.protobuf.json_format import ParseDict

        card = ParseDict(case["card"], AgentCard(), ignore_unknown_fields=True)
    key = PyJWK(case["jwks"]["keys"][0])
    try:
        create_signature_verifier(lambda kid, jku, key=key: key, ["ES256", "EdDSA", "RS256"])(card)
        print("accepted")
    except SignatureVerificationError:
        print("refused")
