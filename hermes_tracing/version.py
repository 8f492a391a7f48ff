__version__ = "0.3.0"

# What this release recorded is sent and counted as it was then.
FIRST_RELEASE = "0.1.0"
