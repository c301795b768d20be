"""The decisions of change data capture that need no connection. `transfer/cdc` acts on them."""
