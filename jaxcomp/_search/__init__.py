"""Many lanes: their starts, the races between them, and whole jobs."""
