"""The live page and the Prometheus metrics."""
