"""Find the structure of a function from its points."""
