"""The settings, and the files of a home that hold them."""
