"""The mean and covariance of SGD on quadratic tasks, with no sampling."""
