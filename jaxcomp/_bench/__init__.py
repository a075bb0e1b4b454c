"""What `jaxcomp bench` measures, and how it is shown."""
