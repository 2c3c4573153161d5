"""Instruments as their drivers see them, played on the simulated spin."""
