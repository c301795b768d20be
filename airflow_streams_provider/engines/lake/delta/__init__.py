"""Delta Lake's metadata and commits, through deltalake."""

from typing import Final

LOG: Final = "_delta_log"  # the folder that makes its parent a table
