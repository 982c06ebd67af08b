"""Changes to a few rows of a large array that cost only those rows."""
