"""Write, stamp and prune trajectory files."""
