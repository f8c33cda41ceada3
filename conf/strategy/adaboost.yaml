name: adaboost
members: 10  # at most
epochs: 3  # of a network
