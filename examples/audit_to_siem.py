"""Posts Sluice's audit record to an HTTP collector as lines of JSON, and resumes where it left off.

    python audit_to_siem.py URL CURSOR_FILE [flags of `sluice audit`]

SIEM_AUTHORIZATION, if it is set, is sent as the Authorization header. A cursor is saved only once
the collector has its record, so nothing is missed. A batch is sent twice only if the collector's
reply is lost or this ends just then; its records keep their `id`.
"""

import json
import os
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

BATCH_BYTES = 1 << 20
SECONDS_TO_WAIT = 30
SECONDS_BETWEEN_TRIES = 1


class NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirected POST would become a GET, which a login page answers with success."""

    def redirect_request(self, *_: object) -> None:
        return None


def post(url: str, lines: bytes) -> None:
    headers = {"Content-Type": "application/x-ndjson"}
    if authorization := os.environ.get("SIEM_AUTHORIZATION"):
        headers["Authorization"] = authorization
    request = urllib.request.Request(url, lines, headers)
    while True:
        try:
            urllib.request.build_opener(NoRedirects).open(request, timeout=SECONDS_TO_WAIT).close()
            return
        except OSError as error:
            print(f"the collector took nothing, so trying again: {error}", file=sys.stderr)
            time.sleep(SECONDS_BETWEEN_TRIES)


def main(url: str, cursor_file: Path, flags: list[str]) -> int:
    cursor = cursor_file.read_text() if cursor_file.exists() else "start"
    command = ["sluice", "audit", "--json", "--follow", "--after", cursor, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0) as audit:
        assert audit.stdout
        rest = b""
        while read := audit.stdout.read(BATCH_BYTES):
            lines, _, rest = (rest + read).rpartition(b"\n")
            if lines:
                post(url, lines + b"\n")
                draft = cursor_file.with_name(cursor_file.name + ".new")
                draft.write_text(json.loads(lines.rpartition(b"\n")[2])["cursor"])
                draft.replace(cursor_file)
    return audit.returncode


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    sys.exit(main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:]))
