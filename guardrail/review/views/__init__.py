"""Cases as a reviewer sees them, on the page and in the terminal. Hostile text is only ever shown as text."""
