"""The asyncio loop, its store, and its control and publishing sockets."""
