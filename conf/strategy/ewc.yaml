name: ewc
strength: 50.0  # lambda; 0 is plain sequential training
fisher: sampled  # or empirical: on the true labels
fisher_rows: 5000  # at most, per stage
online: false  # true: anchor at the latest weights only, and let earlier Fishers fade
decay: 0.9  # per stage, for online=true
order: []  # tasks to learn first, in order; [[a,b],c] learns a and b together
source: null  # a finished ewc run, to teach new tasks
