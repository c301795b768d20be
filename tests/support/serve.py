"""Keeps the test servers running, so that each `pytest` need not start its own."""

import json
import signal
from contextlib import ExitStack, suppress

from tests.conftest import PORTS, start_servers

if __name__ == "__main__":
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        print(f"export {PORTS}='{json.dumps(start_servers(stack))}'", flush=True)
        signal.pause()
