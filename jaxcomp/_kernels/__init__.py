"""Base kernels, the roles of their parameters, and the covariances that they make."""
