"""Small helpers that the other packages share."""
