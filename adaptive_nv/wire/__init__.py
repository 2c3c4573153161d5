"""Messages as bytes, and the ZeroMQ ends that carry them."""
