# Your own loaders, as polytask.fit gets them. On the command line, data._target_ names what builds them.
name: loaders
tasks: []  # {name, kind, classes, input, ignore, head, loss, metrics}
