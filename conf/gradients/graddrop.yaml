name: graddrop
