"""FastMCP's proxy in front of the URL that is given, on a free loopback port."""

import socket
import sys

from fastmcp.server import create_proxy


def main(upstream: str) -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    # asyncio sets this only on sockets that it made itself.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    _, port = listener.getsockname()
    print(f"listening on http://127.0.0.1:{port}/mcp", file=sys.stderr, flush=True)
    # Its banner would look for updates on the network.
    create_proxy(upstream).run("http", show_banner=False, log_level="warning", sockets=[listener])


if __name__ == "__main__":
    main(sys.argv[1])
