"""Access to file systems and object stores, and atomic commits on them."""
