"""Series as users give them, their labels and calendars, and their standard form."""
