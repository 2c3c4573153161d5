"""Benchmarks and Monte Carlo studies on the simulator."""
