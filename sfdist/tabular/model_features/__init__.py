"""Model Features (Lehnert and Littman 2018). Numbers of equations and theorems are the paper's."""
