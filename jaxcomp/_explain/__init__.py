"""What one fitted tree says about one series: its parts, its residuals, and both in words."""
