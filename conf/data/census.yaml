# UCI Census-Income (KDD). UCI's test file is cut in halves for validation and test.
name: census
tasks:
  - {name: income, positive: 50000+.}
  - {name: never_married, label: "marital_status = 'Never married'"}
drop: [instance_weight]
categorical: [industry_code, occupation_code, own_business, veterans_benefits, year]
split: {val_from: test, val: 0.5}
