"""What only Hermes 0.13 to 0.20 needs. A later release never imports this package."""
