"""Loading a user's data file as a Dataset."""
