"""What the guard and its two methods do on a user's own data."""
