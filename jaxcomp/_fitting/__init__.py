"""One lane's fit: its coordinates, its objective and its Newton steps."""
