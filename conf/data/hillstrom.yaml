# Hillstrom's e-mail experiment: a funnel from visit to purchase.
name: hillstrom
tasks:
  - {name: visit}
  - {name: conversion, given: visit}
drop: [spend, conversion]  # spend gives conversion away; conversion is no input even where only visit is a task
categorical: [history_segment, zip_code, channel, segment]
