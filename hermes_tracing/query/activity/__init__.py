"""What sessions did."""
