"""Keeps the test servers running, so that each `pytest` need not start its own."""

import json
import signal
from contextlib import suppress

from .shared_servers import PORTS, SharedServers

if __name__ == "__main__":
    with SharedServers() as servers, suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        print(f"export {PORTS}='{json.dumps(servers.start_all())}'", flush=True)
        signal.pause()
