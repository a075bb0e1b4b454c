"""Devices, hosts and compiled programs. Nothing here knows of kernels."""
