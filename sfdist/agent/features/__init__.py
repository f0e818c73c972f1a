"""The features phi that psi accumulates."""
