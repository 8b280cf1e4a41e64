"""What happens to flagged text, by where it was found: an error, a notice in its place, a cut, or being left out."""
