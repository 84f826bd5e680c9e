"""What a user would time: whole jobs, directly and through `fetchgate run --browse`."""
