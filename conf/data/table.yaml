# Your own table. docs/data.md explains every key.
name: table
path: []  # files, globs or folders
val_path: []
test_path: []
unlabelled_path: []  # more training rows, whose labels are not read
target_path: []  # unlabelled rows of where the model will be used, for strategy=domain_adaptation
join: null  # side tables, such as those of users and items: [{path, key}]
targets: []  # the columns to predict
tasks: []  # the long form: {name, label, kind, positive, where, given, weight, class_weight, path}
known: []  # targets whose labels may be known when you predict the others
task_column: null  # one task per value of this column
group: null  # adds ranking metrics, and is what intervals resample; to keep groups apart, use split.by=group
top_k: 10  # the k of ndcg@k and recall@k
drop: []
categorical: []
numeric: []
dates: []
lists: []
molecules: []  # columns of SMILES
sequences: null  # earlier items, oldest first: [{column, like, length, pooling}]
bias: []  # columns that are known only in training, such as the position shown
roles: null  # any role, also that of a plugin: {column: role}
verbatim: []  # categories or labels in which every spelling differs
missing: null  # values that stand for a missing one: [-200], or {column: [-200]}
image: []  # [height, width] or [height, width, channels], if the inputs are pixels
split:
  by: random  # random, group, time or scaffold
  column: null
  seed: 0
  val: null  # shares; null is 0.15, or 0.1 from 100,000 rows, and at most 200,000 rows
  test: null
  val_from: train
  val_start: null  # by time, in place of a share: the first date (2024-06-01) or number of that part
  test_start: null
  gap: null  # by time: how long a stretch before each held-out part is left out, such as 7d
encoding: utf-8
decimal: null  # '.' or ',', where the file does not show which
date_order: null  # dmy or mdy, likewise
sheet: null
csv: {}
min_count: null  # rarer categories share the slot for unknown ones
max_categories: 1000000  # of a column get a slot of their own, the commonest first
hash_buckets: 250000  # slots that the rest share, where max_categories cut some off
streaming: null  # keep the training rows on disk; null: if they would fill a fifth of the memory
cache_dir: null  # for those rows; null: $POLYTASK_CACHE, or else your cache folder
batch_size: null  # null: about 50 steps an epoch, from 32 to 1,024 rows
unknown_rate: 0.01  # share of categories shown as unknown in training
