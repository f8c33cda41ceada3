# Group 1 of the MMoE paper.
defaults: [census, _self_]
name: census_mmoe
drop: [instance_weight, education]
