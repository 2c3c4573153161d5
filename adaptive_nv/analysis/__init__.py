"""Results from recorded counts: sweeps, single fringes and whole runs."""
