name: ensemble
members: 5
combine: mean  # or weighted (by validation loss), vote
