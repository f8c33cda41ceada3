"""Models that are solved in one go, such as linear ones, Gaussian processes and trees."""
