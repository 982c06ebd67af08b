"""Values that would have been NumPy's if nothing were recording, and so have NumPy's meaning."""
