name: mtgp
rank: 3  # of the part of the task covariance that is shared
steps: 200
batch: 400  # labels per step
points: 2000  # up to this many labels, the posterior is exact
scale: true
levels: 100
