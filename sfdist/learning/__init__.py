"""The interface of a method, and the one learner that trains them all."""
