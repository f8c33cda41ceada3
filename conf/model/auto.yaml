name: auto
seconds: 600  # the budget for the whole run
portfolio: []  # the models to try, in this order; empty for those that suit the table
distil: false  # save one small network that the blend has taught, in place of the blend
