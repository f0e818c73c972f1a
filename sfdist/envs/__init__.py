"""Gymnasium environments as sfdist sees them, and what is known exactly about them."""
