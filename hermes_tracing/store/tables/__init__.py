"""The writes to each group of tables, with the reads that only a writer needs."""
