"""Runs the Python SDK's conformance server, which scripts/setup unpacks beside this venv."""

import logging
import sys
from importlib import import_module
from pathlib import Path

from one_era import in_the_pinned_era
from serve import serve

sys.path.append(str(Path(sys.prefix).parent / "reference"))
reference = import_module("mcp_everything_server.server")
logging.getLogger().setLevel(logging.WARNING)
reference.mcp.call_tool = in_the_pinned_era(reference.mcp.call_tool)
reference.mcp.get_prompt = in_the_pinned_era(reference.mcp.get_prompt)

# The resumability scenarios need the settings that its own command line passes.
serve(reference.mcp, event_store=reference.event_store, retry_interval=100)
