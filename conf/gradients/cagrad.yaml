name: cagrad
c: 0.4
