"""A case as a reviewer sees it, on the page, in the terminal and in an export. Hostile text stays text."""
