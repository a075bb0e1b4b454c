"""The likelihood cores. `auto` puts them behind one function."""
