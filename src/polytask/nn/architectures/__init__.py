"""Each file holds one way to share between tasks, which is an option of `model=`."""
