"""Spin physics, fields that move, the simulated rig and instrument emulators."""
