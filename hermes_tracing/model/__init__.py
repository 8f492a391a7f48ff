"""Plain data: lineage, spans and attribute names."""
