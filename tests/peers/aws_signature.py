"""Signs requests with AWS's own library. It calls nobody.

Reads `[{"url", "body", "date", "service", "region", "keys"}]` on stdin, and prints each one's
`Authorization` header.
"""

import json
import sys

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials


def authorization(case):
    headers = {"content-type": "application/json"}
    request = AWSRequest("POST", case["url"], headers, case["body"].encode())
    auth = SigV4Auth(Credentials(*case["keys"]), case["service"], case["region"])
    # The steps of `add_auth`, which cannot be told the time.
    request.context["timestamp"] = case["date"]
    auth._modify_request_before_signing(request)
    to_sign = auth.string_to_sign(request, auth.canonical_request(request))
    auth._inject_signature_to_request(request, auth.signature(to_sign, request))
    return request.headers["Authorization"]


json.dump([authorization(case) for case in json.load(sys.stdin)], sys.stdout)
