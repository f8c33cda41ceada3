"""Each file holds one way to turn encoded columns into a vector, which is an option of `encoder=`."""
