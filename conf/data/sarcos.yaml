# A robot arm's seven torques. 600 random rows, of which a tenth validate; the other 3,849 test.
name: sarcos
split: {test: 0.86514, val: 0.013486}
