"""SigV4 verification, implemented from AWS's specification without botocore."""

import hashlib
import hmac
import re
from urllib.parse import quote, unquote

ACCESS_KEY, SECRET_KEY = "AKIDSTANDIN", "the-stand-in-knows-this-secret"
# With these, boto3 reads no file and queries no metadata service.
ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": ACCESS_KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": "/dev/null",
    "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
}
AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=(\w+)/(\d{8}/[\w-]+/[\w-]+/aws4_request), ?"
    r"SignedHeaders=([^,]+), ?Signature=([0-9a-f]{64})"
)


def get_signature_error(method, target, headers, body):
    """Return why AWS would reject this request, or "" if it is signed with `SECRET_KEY`.

    `target` is the raw path and query. The names in `headers` may have any case.
    """
    values = {}
    for name, value in headers.items():
        values.setdefault(name.lower(), []).append(" ".join(value.split()))
    match = AUTHORIZATION.fullmatch(",".join(values.get("authorization", [])))
    if not match:
        return "no SigV4 authorization"
    access_key, scope, signed, signature = match.groups()
    names = signed.split(";")
    if access_key != ACCESS_KEY:
        return "unknown access key"
    if missing := set(names) - set(values):
        return f"signed but not sent: {sorted(missing)}"
    required = {"host", "x-amz-date", *(name for name in values if name.startswith("x-amz-"))}
    if unsigned := required - set(names):
        return f"not signed: {sorted(unsigned)}"

    path, _, query = target.partition("?")
    pairs = [pair.partition("=")[::2] for pair in query.split("&") if pair]
    pairs = sorted([quote(unquote(part), safe="") for part in pair] for pair in pairs)
    canonical = [
        method,
        quote(path),  # every service but S3 encodes the path a second time
        "&".join(map("=".join, pairs)),
        "".join(f"{name}:{','.join(values[name])}\n" for name in names),
        signed,
        hashlib.sha256(body).hexdigest(),
    ]
    digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    string_to_sign = "\n".join(["AWS4-HMAC-SHA256", values["x-amz-date"][0], scope, digest])
    key = f"AWS4{SECRET_KEY}".encode()
    for part in [*scope.split("/"), string_to_sign]:
        key = hmac.digest(key, part.encode(), "sha256")
    return "" if key.hex() == signature else "the signature does not match"
