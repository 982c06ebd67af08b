"""What makes a tensor an array to Python, NumPy and other libraries."""
