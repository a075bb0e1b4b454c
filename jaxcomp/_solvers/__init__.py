"""Ways to factorise a covariance, behind one interface and one chooser."""
