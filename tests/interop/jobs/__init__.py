"""Everyday jobs for real programs. Each module has one service's stand-in and its jobs."""
