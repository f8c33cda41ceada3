name: upgrad
