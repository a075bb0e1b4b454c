"""A result as HTML: a summary for notebooks, and a whole page."""
