"""One driver per instrument."""
