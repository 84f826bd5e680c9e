"""A2A agents that know nothing of fetchgate, and the stand-ins that surround them in a test."""
