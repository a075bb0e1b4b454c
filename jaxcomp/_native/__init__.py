"""The likelihood core for a CPU, in C++, and the call of it from JAX."""
