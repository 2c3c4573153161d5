"""Drivers, one instrument to a file. They have met only emulators and the vendors' software."""
