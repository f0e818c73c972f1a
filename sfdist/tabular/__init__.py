"""Exact mathematics of finite MDPs."""
