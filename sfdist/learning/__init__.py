"""The learner, and the objectives and optimisers that it runs."""
