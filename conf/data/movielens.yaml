# MovieLens 100K. The user id gives the age away; data.split.by=group data.split.column=user_id tests on new users.
name: movielens
tasks:
  - {name: like, label: rating > 3}
  - {name: age, label: (age - 7) / 66, kind: regression}  # ages run from 7 to 73
# user_id is a category by its name. Listed here, it would stay an input in a split by user.
categorical: [item_id, zip_code]
lists: [genres]
split: {test: 0.3, val: 0.07}  # validation takes a tenth of the 70%
