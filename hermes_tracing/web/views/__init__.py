"""Each view asks ``query`` its questions, and arranges the answers for its template."""
