"""Programs: the model writes Python, and each call in it takes the one call path."""
