# Group 2 of the MMoE paper. "An associate degree or higher" is our inference from its label correlation.
defaults: [census, _self_]
name: census_education
tasks:
  - {name: college, label: "regexp_matches(education, '^(Associates|Bachelors|Masters|Prof school|Doctorate)')"}
  - {name: never_married, label: "marital_status = 'Never married'"}
drop: [instance_weight, income]
