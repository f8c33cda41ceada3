name: geometric
